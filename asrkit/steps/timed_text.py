"""Results as text, CTM, JSON, Praat TextGrids, ELAN files and subtitles."""

import json
import mimetypes
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from asrkit.data.annotations import Interval, Tier
from asrkit.errors import AsrkitError
from asrkit.steps.mirrored import Recording
from asrkit.steps.recordings import Span, Transcript

FORMAT_VERSION = 1
SUFFIXES = {
    "textgrid": ".TextGrid",
    "eaf": ".eaf",
    "ctm": ".ctm",
    "json": ".json",
    "srt": ".srt",
    "vtt": ".vtt",
    "text": ".txt",
}
Unit = Literal["words", "phones"]

_CUE_COLUMNS, _CUE_LINES, _CUE_SECONDS, _CUE_PAUSE_SECONDS = 42, 2, 7.0, 0.7
_SENTENCE_END = re.compile(r"[.!?…。！？؟]\W*$")


def suffix_of(form: str) -> str:
    if form not in SUFFIXES:
        raise AsrkitError(f"There is no format `{form}`. Choose from {', '.join(SUFFIXES)}.")
    return SUFFIXES[form]


def format_recording(recording: Recording, form: str, folder: Path, *, aligned: bool) -> str:
    """The text of one recording's file under `folder`. What was `aligned` has phones and marks, as well as words."""
    results = [turn.result for turn in sorted(recording.turns, key=lambda turn: turn.extent)]
    if form == "textgrid":
        return _format_textgrid(_tiers(recording, aligned), recording.seconds)
    if form == "eaf":
        return _format_elan(_tiers(recording, aligned), recording, (folder / recording.name).parent)
    if form == "ctm":
        return format_ctm(results)
    if form == "json":
        return format_json(results, aligned=aligned)
    if form == "text":
        return "".join(f"{result.text}\n" for result in results if not result.error)
    return _format_subtitles(recording, form)


def format_lines(results: Iterable[Transcript]) -> str:
    """Kaldi's `text`. An N-best list has a line for each alternative, with -1, -2 and so on after the id."""
    lines = []
    for result in results:
        ranked = [f"{result.id}-{rank} {each.text}" for rank, each in enumerate(result.alternatives, 1)]
        lines += [] if result.error else ranked or [f"{result.id} {result.text}"]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def format_ctm(results: Iterable[Transcript], unit: Unit = "words") -> str:
    """Lines of recording, channel from 1, start, duration, text and any confidence, in the order that sclite needs.

    A phrase that is one entry of the lexicon has `_` for its spaces.
    """
    rows = [(result.recording, result.channel + 1, span) for result in results for span in getattr(result, unit)]
    lines = []
    for recording, channel, span in sorted(rows, key=lambda row: (*row[:2], row[2].start, row[2].end)):
        line = f"{recording} {channel} {span.start:.4f} {span.end - span.start:.4f} {span.text.replace(' ', '_')}"
        lines.append(f"{line}\n" if span.confidence is None else f"{line} {span.confidence:.3f}\n")
    return "".join(lines)


def format_json(results: Iterable[Transcript], *, aligned: bool = False) -> str:
    """Utterances as one JSON document."""

    def entries(spans: Iterable[Span], label: str) -> list[dict[str, Any]]:
        fields = ("start", "end", "fit", "guessed") if aligned else ("start", "end", "confidence")
        return [{label: span.text} | {name: getattr(span, name) for name in fields} for span in spans]

    utterances = []
    for result in results:
        utterance = {name: getattr(result, name) for name in ("id", "speaker", "recording", "channel", "text", "error")}
        utterance["words"] = entries(result.words, "word")
        if result.alternatives:
            utterance["alternatives"] = [each._asdict() for each in result.alternatives]
        if aligned:
            utterance["phones"] = entries(result.phones, "phone")
            utterance["untranscribed"] = [{"start": span.start, "end": span.end} for span in result.untranscribed]
            utterance["score"] = result.score
        utterances.append(utterance)
    return json.dumps({"format_version": FORMAT_VERSION, "utterances": utterances}, ensure_ascii=False, indent=1) + "\n"


def _tiers(recording: Recording, aligned: bool) -> list[Tier]:
    """Each speaker's words and phones. Tiers of notes come last, so that the others keep their numbers."""
    tiers, notes = [], []
    for speaker, turns in recording.tracks:
        prefix = f"{speaker} - " if speaker else ""
        for unit in ("words", "phones") if aligned else ("words",):
            spans = [Interval(*span[:3]) for turn in turns for span in getattr(turn.result, unit)]
            tiers.append(Tier(prefix + unit, _in_sequence(spans, recording.seconds), speaker))
        marks = []
        for turn in turns:
            marks += [Interval("guessed", word.start, word.end) for word in turn.result.words if word.guessed]
            marks += [Interval("untranscribed", span.start, span.end) for span in turn.result.untranscribed]
            if turn.result.error:
                marks.append(Interval(f"not aligned: {' '.join(turn.given.utterance.words or ())}", *turn.extent))
        if aligned and marks:
            notes.append(Tier(f"{prefix}notes", _in_sequence(marks, recording.seconds), speaker))
    return tiers + notes


def _in_sequence(intervals: Iterable[Interval], seconds: float) -> list[Interval]:
    """In order, and trimmed so that none overlaps the one before it or outlasts the recording."""
    sequence, reached = [], 0.0
    for text, start, end in sorted(intervals, key=lambda interval: interval.start):
        start, end = max(start, reached), min(end, seconds)
        if start < end:
            sequence.append(Interval(text, start, end))
            reached = end
    return sequence


def _format_textgrid(tiers: Sequence[Tier], seconds: float) -> str:
    from praatio.utilities.textgrid_io import getTextgridAsStr

    extent: dict[str, Any] = {"xmin": 0, "xmax": seconds}
    entries = [
        extent
        | {"class": "IntervalTier", "name": tier.name, "entries": [(a, b, text) for text, a, b in tier.intervals]}
        for tier in tiers
    ]
    return getTextgridAsStr(extent | {"tiers": entries}, "long_textgrid", includeBlankSpaces=True)


def _format_elan(tiers: Sequence[Tier], recording: Recording, folder: Path) -> str:
    from pympi.Elan import Eaf, to_string

    document = Eaf(author="asrkit")
    document.remove_tier("default")
    document.header["TIME_UNITS"] = "milliseconds"
    if (audio := recording.audio) and not audio.piped:
        path = Path(audio.path).absolute()
        kind = mimetypes.guess_type(path.name)[0] or "audio/*"
        relative = quote(os.fsencode(os.path.relpath(path, folder.resolve())))
        document.add_linked_file(path.as_uri(), relative if relative.startswith("../") else f"./{relative}", kind)
    for tier in tiers:
        document.add_tier(tier.name, part=tier.participant or None)
        for text, start, end in tier.intervals:
            if round(1000 * start) < round(1000 * end):
                document.add_annotation(tier.name, round(1000 * start), round(1000 * end), text)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{to_string(document)}'


def _format_subtitles(recording: Recording, form: str) -> str:
    import webvtt

    cues = [(cue, speaker) for speaker, turns in recording.tracks for turn in turns for cue in _cues(turn.result.words)]
    captions = []
    for (text, start, end), speaker in sorted(cues, key=lambda entry: entry[0].start):
        if speaker and form == "srt":
            text = f"{speaker}: {text}"
        text = webvtt.escape(textwrap.fill(text, _CUE_COLUMNS, break_long_words=False, break_on_hyphens=False))
        if speaker and form == "vtt":
            text = f"<v {webvtt.escape(speaker)}>{text}"
        captions.append(webvtt.Caption(start, end, text))
    return webvtt.WebVTT(captions=captions).to_string(form)


def _cues(words: Sequence[Span]) -> Iterator[Interval]:
    """A cue ends with a sentence, at a pause, or when it is as long as a viewer can read."""
    cue = None
    for word in words:
        if cue and (
            word.start - cue.end > _CUE_PAUSE_SECONDS
            or word.end - cue.start > _CUE_SECONDS
            or len(textwrap.wrap(f"{cue.text} {word.text}", _CUE_COLUMNS)) > _CUE_LINES
            or (_SENTENCE_END.search(cue.text) and " " in cue.text)
        ):
            yield cue
            cue = None
        cue = Interval(f"{cue.text} {word.text}", cue.start, word.end) if cue else Interval(*word[:3])
    if cue:
        yield cue
