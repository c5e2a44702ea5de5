"""Choosing the places of an alignment that most need a look."""

import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig, AudioReader
from asrkit.lang.typed_text import fold, strip_marks
from asrkit.review.excerpts import Excerpt, read_excerpt
from asrkit.review.page import Failure, Label, Place, review_page
from asrkit.steps.mirrored import Recording, Track, Turn
from asrkit.steps.recordings import Span

_MAX_WORST, _MAX_OTHERS, _MAX_FAILURES = 30, 10, 20
_MIN_FOR_A_RECORDING = 3  # One wrong transcript must not fill the page.
_CONTEXT_SECONDS, _MAX_SECONDS = 0.5, 3.0
_READING_SECONDS = 10.0  # After this, places get no sound, as long compressed recordings may need decoding again.


class _Candidate(NamedTuple):
    recording: Recording
    track: Track
    turn: Turn
    span: Span

    @property
    def window(self) -> tuple[float, float]:
        start = max(self.span.start - _CONTEXT_SECONDS, 0)
        return start, min(self.span.end + _CONTEXT_SECONDS, start + _MAX_SECONDS, self.turn.result.seconds)


def format_review(recordings: Sequence[Recording], n_corrected: int, audio: AudioConfig) -> str:
    """The page for the recordings that are still to be checked. Its size does not depend on theirs."""
    words, untranscribed, failures = [], [], []
    for recording in recordings:
        for track in recording.tracks:
            for turn in track.turns:
                words += [_Candidate(recording, track, turn, span) for span in turn.result.words]
                untranscribed += [_Candidate(recording, track, turn, span) for span in turn.result.untranscribed]
                if turn.result.error:
                    failures.append(Failure(recording.name, turn.result.id, turn.result.error))
    words.sort(key=lambda word: word.span.fit or 0)
    untranscribed.sort(key=lambda stretch: stretch.span.start - stretch.span.end)
    guessed: dict[str, _Candidate] = {}
    for word in words:
        if word.span.guessed:
            guessed.setdefault(fold(strip_marks(word.span.text)), word)
    chosen = {
        "worst": _spread(words, max(_MIN_FOR_A_RECORDING, 2 * _MAX_WORST // max(len(recordings), 1))),
        "untranscribed": untranscribed[:_MAX_OTHERS],
        "guessed": list(guessed.values())[:_MAX_OTHERS],
    }
    excerpts = _read_excerpts([each for own in chosen.values() for each in own], audio)
    places = {name: [_place(each, excerpts.get(id(each))) for each in own] for name, own in chosen.items()}
    totals = {"recordings": len(recordings), "corrected": n_corrected, "failures": len(failures)}
    totals |= {"worst": len(words), "untranscribed": len(untranscribed), "guessed": len(guessed)}
    return review_page(places, failures[:_MAX_FAILURES], totals)


def _spread(ranked: Iterable[_Candidate], limit: int) -> list[_Candidate]:
    """The first words that no earlier place shows, and at most `limit` of one recording."""
    chosen: list[_Candidate] = []
    counts: Counter[str] = Counter()
    for word in ranked:
        if len(chosen) == _MAX_WORST:
            break
        shown = (other.window for other in chosen if other.track is word.track)
        is_new = not any(start < word.span.end and word.span.start < end for start, end in shown)
        if counts[word.recording.name] < limit and is_new:
            chosen.append(word)
            counts[word.recording.name] += 1
    return chosen


def _read_excerpts(candidates: Sequence[_Candidate], audio: AudioConfig) -> dict[int, Excerpt | None]:
    """By each candidate's identity. A recording is opened once."""
    by_recording = defaultdict(list)
    for each in candidates:
        by_recording[each.recording.name].append(each)
    excerpts, deadline = {}, time.monotonic() + _READING_SECONDS
    for own in by_recording.values():
        if (source := own[0].recording.audio) and time.monotonic() < deadline:
            with suppress(AsrkitError), AudioReader(source, audio) as reader:  # The alignment matters more.
                for each in own:
                    excerpts[id(each)] = read_excerpt(reader, *each.window, each.turn.result.channel)
    return excerpts


def _place(candidate: _Candidate, excerpt: Excerpt | None) -> Place:
    recording, track, turn, subject = candidate
    start, end = candidate.window
    results = [each.result for each in track.turns]

    def label(span: Span, kind: str) -> Label:
        return Label(span.text, span.start, span.end, span.fit, span.guessed, kind)

    def visible(spans: Sequence[Span]) -> Sequence[Span]:
        return spans[
            bisect_right(spans, start, key=attrgetter("end")) : bisect_left(spans, end, key=attrgetter("start"))
        ]

    def spoken(span: Span) -> Label:
        return label(span, "doubtful" if subject.start <= span.start and span.end <= subject.end else "")

    words = [spoken(span) for result in results for span in visible(result.words)]
    words += [label(span, "untranscribed") for result in results for span in visible(result.untranscribed)]
    phones = [spoken(span) for result in results for span in visible(result.phones)]
    speaker = turn.speaker if turn.given.has_speaker else ""
    return Place(recording.name, speaker, label(subject, ""), start, end, words, phones, excerpt)
