"""Alignments that a user has corrected: taking them into the results, and scoring the results against them."""

import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from asrkit.data.annotations import TIER_SUFFIXES, Interval, read_tiers
from asrkit.data.folder_files import walk
from asrkit.data.tiers import SILENCE_LABELS, level_of, named_level, speaker_of
from asrkit.errors import AsrkitError
from asrkit.io.files import format_tsv
from asrkit.progress import log
from asrkit.scoring.boundaries import TOLERANCES_MS, BoundaryErrors, boundary_errors, pool_errors
from asrkit.steps.mirrored import Recording, Track, Turn
from asrkit.steps.recordings import Span

BOUNDARIES, BOUNDARIES_BY_FILE = "boundaries.tsv", "boundaries_by_file.tsv"
_UNITS = ("words", "phones")
_COLUMNS = (
    *("tier", "pairs", "mean_ms", *(f"within_{tolerance}_ms" for tolerance in TOLERANCES_MS)),
    *("only_in_reference", "only_in_alignment"),
)

AlignedTiers = dict[tuple[str, str], list[Interval]]  # by the name of a track, and "words" or "phones"


def _read_aligned(path: Path, recording: Recording) -> AlignedTiers:
    """A file's word and phone tiers. Where it or the recording has one speaker, names need not agree."""
    audio_name = Path(recording.audio.path).name if recording.audio else ""
    tiers = [tier for tier in read_tiers(path, [], audio_name) if level_of(tier) in _UNITS]
    named = {named_level(tier) for tier in tiers}  # Beside `phones`, a tier that only looks like it is something else.
    tiers = [tier for tier in tiers if named_level(tier) in _UNITS or level_of(tier) not in named]
    if not tiers:
        raise AsrkitError(f"{path}: has no tier of words or phones. Name them `words` and `phones`.")
    names = {track.name.casefold(): track.name for track in recording.tracks}
    speakers = {speaker_of(tier) for tier in tiers}
    found: AlignedTiers = {}
    for tier in reversed(tiers):  # Of two that seem to hold the same, the first counts.
        speaker = names.get(speaker_of(tier).casefold(), speaker_of(tier))
        if len(names) == len(speakers) == 1:
            speaker = recording.tracks[0].name
        found[speaker, level_of(tier)] = [each for each in tier.intervals if each.text not in SILENCE_LABELS]
    return found


def with_corrections(recording: Recording, path: Path) -> Recording:
    """The recording with the words and phones of a corrected file. Those that did not change keep their fit."""
    tiers = _read_aligned(path, recording)
    if lacking := [name for name, _ in recording.tracks if any((name, unit) not in tiers for unit in _UNITS)]:
        prefix = f"{lacking[0]} - " if lacking[0] else ""
        raise AsrkitError(f"{path}: lacks the tier `{prefix}words` or `{prefix}phones`. Give them those names again.")
    tracks = [
        Track(name, _corrected_turns(turns, tiers[name, "words"], tiers[name, "phones"]))
        for name, turns in recording.tracks
    ]
    return recording._replace(tracks=tracks)


def _corrected_turns(turns: list[Turn], words: list[Interval], phones: list[Interval]) -> list[Turn]:
    middles = [(before.extent[1] + after.extent[0]) / 2 for before, after in pairwise(turns)]
    own_words: list[list[Interval]] = [[] for _ in turns]
    own_phones: list[list[Interval]] = [[] for _ in turns]
    owners = [bisect_right(middles, _middle(word)) for word in words]
    for word, owner in zip(words, owners, strict=True):
        own_words[owner].append(word)
    starts = [word.start for word in words]
    for phone in phones:
        index = bisect_right(starts, _middle(phone)) - 1
        is_in_word = index >= 0 and _middle(phone) <= words[index].end
        own_phones[owners[index] if is_in_word else bisect_right(middles, _middle(phone))].append(phone)
    corrected = []
    for (given, result), new_words, new_phones in zip(turns, own_words, own_phones, strict=True):
        without_text = [s for s in result.untranscribed if not any(s.start < _middle(w) < s.end for w in new_words)]
        result = replace(
            result,
            words=_as_spans(new_words, result.words),
            phones=_as_spans(new_phones, result.phones),
            untranscribed=tuple(without_text),
            error=None if new_words else result.error,
        )
        corrected.append(Turn(given, result))
    return corrected


def _middle(interval: Interval) -> float:
    return (interval.start + interval.end) / 2


def _as_spans(intervals: Iterable[Interval], automatic: Iterable[Span]) -> tuple[Span, ...]:
    def key(entry: Interval | Span) -> tuple[str, int, int]:
        return entry.text, round(1000 * entry.start), round(1000 * entry.end)  # ELAN keeps only milliseconds.

    unchanged = {key(span): span for span in automatic}
    return tuple(
        unchanged.get(key(each)) or Span(each.text, round(each.start, 6), round(each.end, 6)) for each in intervals
    )


def find_references(folder: Path, names: Sequence[str]) -> dict[str, Path]:
    """For each name that has one, the TextGrid or ELAN file at that path, or else the only one of its last part."""
    files = [file for _, own in walk(folder, []) for file in own if file.suffix.lower() in TIER_SUFFIXES]
    files.sort(key=lambda file: file.suffix.lower() == ".textgrid")
    paths = {_composed(file.relative_to(folder).with_suffix("").as_posix()): file for file in files}
    unmatched = defaultdict(list)
    for name in paths.keys() - set(map(_composed, names)):
        unmatched[name.rpartition("/")[2]].append(name)
    claims = defaultdict(list)
    for name in names:
        claims[_composed(name).rpartition("/")[2]].append(name)
    found = {name: paths[_composed(name)] for name in names if _composed(name) in paths}
    for stem, own in unmatched.items():
        if len(own) == len(claims[stem]) == 1:
            found.setdefault(claims[stem][0], paths[own[0]])
    if not found:
        raise AsrkitError(
            f"{folder}: holds no TextGrid for any recording. Name each as its recording, as {names[0]}.TextGrid."
        )
    if unused := sorted(set(paths.values()) - set(found.values())):
        log.warning(f"{len(unused)} reference file(s) match no recording, such as {unused[0]}.")
    return found


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def score_boundaries(recordings: Sequence[Recording], references: Mapping[str, Path]) -> dict[str, str]:
    """The tables of the results' errors: in all, and for each file with the worst first."""
    by_file = []
    for recording in recordings:
        if recording.name not in references:
            continue
        try:
            by_file += [(recording.name, *row) for row in _errors(recording, references[recording.name]).items()]
        except AsrkitError as error:
            log.warning(f"Not scored: {error}")
    units = [unit for unit in _UNITS if any(own == unit for _, own, _ in by_file)]
    totals = [_row(unit, pool_errors(errors for _, own, errors in by_file if own == unit)) for unit in units]
    by_file.sort(key=lambda entry: -entry[2].mean_ms if entry[2].pairs else -float("inf"))
    log.info(f"Scored {len({name for name, *_ in by_file})} of {len(recordings)} recording(s) against the reference.")
    return {
        BOUNDARIES: format_tsv(_COLUMNS, totals),
        BOUNDARIES_BY_FILE: format_tsv(("file", *_COLUMNS), [(name, *_row(unit, own)) for name, unit, own in by_file]),
    }


def _errors(recording: Recording, path: Path) -> dict[str, BoundaryErrors]:
    tracks = {"": recording.turns} | dict(recording.tracks)
    parts = defaultdict(list)
    for (name, unit), intervals in _read_aligned(path, recording).items():
        if name not in tracks:
            known = ", ".join(track.name or "one without a name" for track in recording.tracks)
            log.warning(f"{path}: the {unit} of {name} are not scored, as the speakers are {known}. Rename the tier.")
            continue
        spans = [span for turn in tracks[name] for span in getattr(turn.result, unit)]
        parts[unit].append(boundary_errors(intervals, spans))
    return {unit: pool_errors(own) for unit, own in parts.items()}


def _row(unit: str, errors: BoundaryErrors) -> tuple[object, ...]:
    figures = [errors.mean_ms, *map(errors.percent_within, TOLERANCES_MS)]
    shown = [round(figure, 1) if errors.pairs else "" for figure in figures]
    return unit, errors.pairs, *shown, errors.unpaired_reference, errors.unpaired_hypothesis
