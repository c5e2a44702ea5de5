"""Praat TextGrids, ELAN files and subtitles, read as tiers of labelled intervals."""

import codecs
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from asrkit.data.faults import Fault, Unread
from asrkit.errors import AsrkitError

TIER_SUFFIXES = (".textgrid", ".eaf")
SUBTITLE_SUFFIXES = (".vtt", ".srt")

_SCHEMA_ATTRIBUTE = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
_VOICE_START = re.compile(r"(?=<v[.\s])")
_NOT_SPOKEN = re.compile(r"\{\\[^{}]*\}|>>+|[♩♪♫♬]")  # SubStation's styles, a change of speaker, and song.
_DIRECTION_MARK = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
_NAME_PREFIX = re.compile(r"[-\s]*([^\W\d][\w .'’()-]{0,40}):\s+")


class Interval(NamedTuple):
    """A label, and its times in seconds from the start of the recording."""

    text: str
    start: float
    end: float


class Tier(NamedTuple):
    """The intervals of one tier that have a label, in order."""

    name: str
    intervals: list[Interval]
    participant: str = ""  # in ELAN, or the voice of subtitles
    parent: str | None = None  # of a dependent tier in ELAN


def read_tiers(path: Path, faults: list[Fault], audio_name: str = "") -> list[Tier]:
    """The interval tiers of a file. Parts that cannot be used are added to `faults`, and an unreadable file raises.

    `audio_name` is the recording's file name, for which an ELAN file may hold an offset.
    """
    try:
        if path.suffix.lower() == ".eaf":
            tiers = _read_elan(path, audio_name)
        elif path.suffix.lower() == ".textgrid":
            tiers = _read_textgrid(path)
        else:
            tiers = _read_subtitles(path, faults)
    except OSError as error:
        raise AsrkitError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise AsrkitError(f"{path}:{line}: not UTF-8 or UTF-16 text. Save the file as text in UTF-8.") from None
    return [tier._replace(intervals=_labelled(tier, path, faults)) for tier in tiers]


def _labelled(tier: Tier, path: Path, faults: list[Fault]) -> list[Interval]:
    intervals = []
    for text, start, end in tier.intervals:
        if not (text := " ".join(text.split())):
            continue
        if max(start, 0) < end < float("inf"):
            intervals.append(Interval(text, max(start, 0), end))
        else:
            message = f"{path}: `{text[:40]}` runs from {start:g} to {end:g} s, so it is not used. Correct its times."
            faults.append(Unread(message, fatal=False))
    return sorted(intervals, key=lambda interval: interval.start)


def _read_textgrid(path: Path) -> list[Tier]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    content = path.read_bytes()
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # Praat's default for non-ASCII labels.
    lines = [line.strip() for line in content.decode("utf-16" if is_utf16 else "utf-8-sig").splitlines()]
    lines = [line for line in lines if line]
    fault = AsrkitError(f"{path}: cut short, damaged, or not a TextGrid. Open it in Praat, and save it as a text file.")
    tiers = []
    try:
        # praatio finds the header's fields by their lines, and drops a last line that has no line break.
        grid = parseTextgridStr("\n".join([*lines[:2], "", *lines[2:], ""]), includeEmptyIntervals=True)
        for tier in grid["tiers"]:
            if tier["class"] == "IntervalTier":
                intervals = [Interval(text, float(start), float(end)) for start, end, text in tier["entries"]]
                lists_gaps = any(not interval.text for interval in intervals)
                if lists_gaps and intervals[-1].end < tier["xmax"] - 0.01 and tier is grid["tiers"][-1]:
                    raise fault
                tiers.append(Tier(tier["name"], intervals))
    except (PraatioException, ValueError, LookupError, AttributeError):
        raise fault from None
    return tiers


def _read_elan(path: Path, audio_name: str) -> list[Tier]:
    from pympi.Elan import Eaf, parse_eaf

    document = Eaf()
    document.adocument[_SCHEMA_ATTRIBUTE] = ""  # pympi insists on it, and ELAN does not.
    try:
        parse_eaf(path, document, suppress_version_warning=True)  # By ElementTree, which reads no external entity.
        origins = [
            int(media.get("TIME_ORIGIN", 0))
            for media in document.media_descriptors
            if Path(unquote(media.get("MEDIA_URL", ""))).name == audio_name
        ]
        return [
            Tier(name, _elan_intervals(document, name, max(origins, default=0)), *_participant_and_parent(attributes))
            for name, (_, _, attributes, _) in sorted(document.tiers.items(), key=lambda entry: entry[1][3])
        ]
    except OSError:
        raise
    except Exception as error:  # pympi raises the base class for faulty XML.
        reason = error.__context__ or repr(error)
        raise AsrkitError(f"{path}: damaged, or not an ELAN file ({reason}). Open it in ELAN, and save it.") from None


def _participant_and_parent(attributes: dict[str, str | None]) -> tuple[str, str | None]:
    return (attributes.get("PARTICIPANT") or "").strip(), attributes.get("PARENT_REF")


def _elan_intervals(document: Any, name: str, origin_ms: int) -> list[Interval]:
    """Annotations without times of their own take their parent's, and those that share one stretch are joined."""

    def slots(key: str) -> tuple[str, str]:
        aligned, references, *_ = document.tiers[document.annotations[key]]
        return aligned[key][:2] if key in aligned else slots(references[key][0])

    aligned, references, *_ = document.tiers[name]
    texts: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, annotation in aligned.items():
        texts[slots(key)].append(annotation[2])
    for key, annotation in references.items():
        texts[slots(key)].append(annotation[1])
    intervals, waiting, start = [], [], 0
    for (first, last), own in texts.items():
        waiting += own
        if document.timeslots[first] is not None:
            start = document.timeslots[first]
        if (end := document.timeslots[last]) is not None:
            intervals.append(Interval(" ".join(waiting), (start + origin_ms) / 1000, (end + origin_ms) / 1000))
            waiting = []
    return intervals


def _read_subtitles(path: Path, faults: list[Fault]) -> list[Tier]:
    """A tier for each voice, without markup."""
    import webvtt

    try:
        subtitles = webvtt.from_srt(path) if path.suffix.lower() == ".srt" else webvtt.read(path)
    except webvtt.WebVTTError as error:
        raise AsrkitError(f"{path}: cannot be read as subtitles ({error}). Correct it, or export it again.") from None
    for issue in subtitles.parse_issues:
        if not issue.lines or "-->" not in issue.lines[-1]:  # A cue without text loses nothing.
            faults.append(Unread(f"{path}:{issue.line}: not used ({issue.message}). Correct this cue.", fatal=False))
    cues = []
    for caption in subtitles.captions:
        start, end = caption.start_in_milliseconds / 1000, caption.end_in_milliseconds / 1000
        for part in _VOICE_START.split(" ".join(caption.raw_text.split())):
            spoken = webvtt.Caption(text=part)
            if text := _NOT_SPOKEN.sub(" ", _DIRECTION_MARK.sub("", spoken.text)).strip():
                cues.append((spoken.voice or "", Interval(text, start, end)))
    # Meeting software starts every cue with "Name: ". Subtitles for the deaf start some with "NAME: ".
    all_named = len(cues) > 1 and all(_NAME_PREFIX.match(cue.text) for _, cue in cues)
    voices = defaultdict(list)
    for voice, cue in cues:
        prefix = _NAME_PREFIX.match(cue.text)
        if prefix and all_named:
            voice = voice or prefix[1]
        if prefix and (all_named or (prefix[1].isupper() and not cue.text.isupper())):
            cue = cue._replace(text=cue.text[prefix.end() :])
        voices[voice].append(cue)
    return [Tier(voice, intervals, participant=voice) for voice, intervals in voices.items()]
