"""What each tier of a file holds, whose it is, and the utterances that it gives."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from statistics import median
from typing import Literal

from asrkit.data.annotations import Interval, Tier

Level = Literal["utterances", "words", "phones", "other"]

SILENCE_LABELS = frozenset({"", "sil", "sp", "<sil>", "<eps>", "<p:>"})  # As Kaldi, MFA, HTK and MAUS write them.

# Words in a tier's name, as Praat's users, ELAN, Toolbox, FLEx and MAUS have them. An earlier level wins.
_LEVEL_NAMES: dict[Level, str] = {
    "other": r"comments?|notes?|remarks?|translations?|transl|gloss(es)?|gls|segnum|morph(eme)?s?|"
    r"syllables?|syll|tones|breaks|misc|noises?|events?|gestures?|title|kan-mau|(?-i:ft|ref|pos)",
    "phones": r"phones?|phonemes?|phonetic|phon|^mau$",
    "words": r"words?|ort-mau",
    "utterances": r"utterances?|utts?|sentences?|phrases?|trans|transcripts?|transcriptions?|te?xt|tx|speech|"
    r"ortho(graphy|graphic)?|silences|ipus?|turns?|default|tier ?\d*|segments?|speaker$",
}
_LEVEL_PATTERNS = {
    level: re.compile(rf"(?<![^\W_])({names})(?![^\W_])", re.IGNORECASE) for level, names in _LEVEL_NAMES.items()
}
_SEPARATORS = " -_@:./"
_ALIGNER_NAME = re.compile(r"(.+) - (words|phones|utterances)")
_MIN_INTERVALS = 3  # To judge a tier by its times.
_MAX_PHONE_SECONDS, _MAX_WORD_SECONDS = 0.14, 0.6  # Of the median.
_MOST = 0.8
_PAUSE_SECONDS = 0.5  # Words or cues that lie closer than this are one utterance,
_MAX_JOINED_SECONDS = 30.0  # unless that would be longer than this.


def level_of(tier: Tier) -> Level:
    """By the tier's name or, where that leaves it open, by the lengths of intervals that follow without a gap."""
    if own := _ALIGNER_NAME.fullmatch(tier.name):
        level: Level = own[2]  # type: ignore[assignment]
    elif tier.name == tier.participant:
        return "utterances"
    else:
        level = named_level(tier) or "utterances"
    intervals = tier.intervals
    if level != "utterances" or len(intervals) < _MIN_INTERVALS or any(" " in each.text for each in intervals):
        return level
    if 2 * sum(first.end == second.start for first, second in pairwise(intervals)) < len(intervals):
        return level
    seconds = median(each.end - each.start for each in intervals)
    if seconds < _MAX_PHONE_SECONDS:
        return "phones"
    return "words" if seconds < _MAX_WORD_SECONDS else level


def named_level(tier: Tier) -> Level | None:
    """What the tier's name says that it holds, if anything."""
    return next((level for level, pattern in _LEVEL_PATTERNS.items() if pattern.search(tier.name)), None)


def speaker_of(tier: Tier) -> str:
    """`ann` for the tiers `ann`, `ann - words` and `tx@ann`. It is empty for a name such as `utterance`."""
    if own := _ALIGNER_NAME.fullmatch(tier.name):
        name = own[1]
    elif tier.participant:
        name = tier.participant
    else:
        name = tier.name
        for pattern in _LEVEL_PATTERNS.values():
            name = pattern.sub("", name)
        name = name.strip(_SEPARATORS)
    return unicodedata.normalize("NFC", " ".join(name.split()))


def speech_tiers(tiers: Sequence[Tier], wanted: Sequence[str] = ()) -> list[Tier]:
    """The tiers that `wanted` names, with `*` for any text. By default, those that transcribe a speaker."""
    tiers = [tier for tier in tiers if tier.intervals]
    if wanted:
        return [tier for tier in tiers if any(_is_named(tier, pattern) for pattern in wanted)]
    chosen: list[Tier] = []
    for tier in tiers:
        if level_of(tier) == "utterances" and not _depends(tier, tiers) and not any(_copies(tier, c) for c in chosen):
            chosen.append(tier)
    for tier in tiers:
        if level_of(tier) == "words" and not _depends(tier, tiers) and not any(_divides(tier, c) for c in chosen):
            chosen.append(tier)
    return [tier for tier in tiers if any(tier is own for own in chosen)]


def _is_named(tier: Tier, pattern: str) -> bool:
    is_speakers_own = pattern == speaker_of(tier) and tier.name == f"{pattern} - words"
    return is_speakers_own or tier.name == pattern or fnmatchcase(tier.name.casefold(), pattern.casefold())


def _depends(tier: Tier, tiers: Sequence[Tier]) -> bool:
    """A dependent tier is speech only if it is named so, under a parent that holds none, as `tx` is under `ref`."""
    if tier.parent is None:
        return False
    has_spoken_parent = any(other.name == tier.parent and level_of(other) != "other" for other in tiers)
    return has_spoken_parent or named_level(tier) != "utterances"


def _copies(tier: Tier, original: Tier) -> bool:
    """Whether it has another tier's boundaries, as a translation does and a second speaker does not."""
    if tier.participant != original.participant or (speaker_of(original) and len(tier.intervals) < _MIN_INTERVALS):
        return False
    times = {each[1:] for each in original.intervals}
    return sum(each[1:] in times for each in tier.intervals) >= _MOST * len(tier.intervals)


def _divides(words: Tier, utterances: Tier) -> bool:
    """Whether these are the words of those utterances."""
    if named_level(words) == "words" and speaker_of(words) not in ("", speaker_of(utterances)):
        return False
    starts = [each.start for each in utterances.intervals]
    inside = 0
    for text, start, end in words.intervals:
        around = utterances.intervals[max(bisect_right(starts, (start + end) / 2) - 1, 0)]
        is_within = around.start <= (start + end) / 2 <= around.end
        inside += is_within and (named_level(words) == "words" or text.casefold() in around.text.casefold())
    return inside >= _MOST * len(spoken_intervals(words))


def spoken_intervals(tier: Tier) -> list[Interval]:
    """The intervals, less those that stand for a pause."""
    pauses = SILENCE_LABELS
    if tier.name == "silences":  # Praat's own segmentation, into which people type their text.
        pauses |= {"silent", "sounding"}
    return [each for each in tier.intervals if each.text.lower() not in pauses and any(map(str.isalnum, each.text))]


def joined_with_slack(intervals: Sequence[Interval], slack: float, seconds: float) -> list[Interval]:
    """Utterances from words or subtitles, whose edges may cut into the speech. `seconds` is the recording's length.

    Neighbours are joined, and each utterance then reaches `slack` into the pauses around it, at most to their middles.
    """
    groups = _split_at_pauses(list(intervals))
    extents = [(group[0].start, max(each.end for each in group)) for group in groups]
    middles = [0, *((end + start) / 2 for (_, end), (start, _) in pairwise(extents)), float("inf")]
    utterances = []
    for group, (start, end), (earliest, latest) in zip(groups, extents, pairwise(middles), strict=False):
        start, end = max(start - slack, earliest), min(end + slack, latest)
        if start < seconds:
            end = min(end, seconds)
        utterances.append(Interval(" ".join(each.text for each in group), round(start, 6), round(end, 6)))
    return utterances


def _split_at_pauses(intervals: list[Interval]) -> list[list[Interval]]:
    groups, first = [], 0
    while first < len(intervals):
        stop, widest, cut = first + 1, -float("inf"), None
        while stop < len(intervals) and (gap := intervals[stop].start - intervals[stop - 1].end) < _PAUSE_SECONDS:
            if round(gap, 2) >= widest:
                widest, cut = round(gap, 2), stop
            if intervals[stop].end - intervals[first].start > _MAX_JOINED_SECONDS and cut:
                stop = cut
                break
            stop += 1
        groups.append(intervals[first:stop])
        first = stop
    return groups
