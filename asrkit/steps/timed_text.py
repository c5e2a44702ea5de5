"""Transcripts as CTM, JSON, tables and Praat TextGrids."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from asrkit.steps.recordings import Transcript

FORMAT_VERSION = 1
Tier = Literal["words", "phones"]


def format_ctm(results: Iterable[Transcript], tier: Tier = "words") -> str:
    """Lines of recording, channel from 1, start, duration, text and any confidence, in the order that sclite needs.

    A phrase that is one entry of the lexicon has `_` for its spaces.
    """
    rows = sorted(
        (
            result.recording,
            result.channel + 1,
            span.start,
            span.end - span.start,
            span.text.replace(" ", "_"),
            span.confidence,
        )
        for result in results
        for span in getattr(result, tier)
    )
    return "".join(
        f"{recording} {channel} {start:.4f} {length:.4f} {text}{'' if sure is None else f' {sure:.3f}'}\n"
        for recording, channel, start, length, text, sure in rows
    )


def format_json(results: Iterable[Transcript]) -> str:
    """Recognised utterances as one JSON document."""
    utterances = [
        {name: getattr(result, name) for name in ("id", "speaker", "recording", "channel", "text", "error")}
        | {"words": [dict(zip(("word", "start", "end", "confidence"), span, strict=False)) for span in result.words]}
        for result in results
    ]
    return json.dumps({"format_version": FORMAT_VERSION, "utterances": utterances}, ensure_ascii=False, indent=1) + "\n"


def format_textgrid(results: Sequence[Transcript]) -> str:
    """One recording's aligned utterances: two tiers or, if they overlap, two for each speaker."""
    from praatio.utilities.textgrid_io import getTextgridAsStr

    ordered = sorted((result for result in results if result.words), key=lambda result: result.words[0].start)
    lanes = {"": ordered} if len(_lanes(ordered)) < 2 else {}
    for speaker in [] if lanes else sorted({result.speaker for result in ordered}):
        for number, lane in enumerate(_lanes([result for result in ordered if result.speaker == speaker]), 1):
            lanes[f"{speaker} ({number}) - " if number > 1 else f"{speaker} - "] = lane
    extent: dict[str, Any] = {"xmin": 0, "xmax": max(result.seconds for result in results)}
    tiers = [
        extent
        | {"class": "IntervalTier", "name": prefix + tier}
        | {"entries": [(span.start, span.end, span.text) for result in lane for span in getattr(result, tier)]}
        for prefix, lane in lanes.items()
        for tier in ("words", "phones")
    ]
    return getTextgridAsStr(extent | {"tiers": tiers}, "long_textgrid", includeBlankSpaces=True)


def _lanes(ordered: Sequence[Transcript]) -> list[list[Transcript]]:
    """Deal utterances into as few lists as keeps those in each from overlapping."""
    lanes: list[list[Transcript]] = []
    for result in ordered:
        if free := next((lane for lane in lanes if lane[-1].words[-1].end <= result.words[0].start), None):
            free.append(result)
        else:
            lanes.append([result])
    return lanes
