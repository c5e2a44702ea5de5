"""Results grouped by recording and speaker, under names that mirror the input's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from asrkit.io.audio import AudioSource
from asrkit.steps.recordings import InputUtterance, Transcript

_MAX_NAME_BYTES = 220  # Leaves room for a suffix, and for the marks of a temporary file.
_MAX_ID_BYTES = 180


class Turn(NamedTuple):
    """An utterance, and its result."""

    given: InputUtterance
    result: Transcript

    @property
    def extent(self) -> tuple[float, float]:
        """The times of its words or, if it has none, of its audio."""
        if words := self.result.words:
            return words[0].start, words[-1].end
        audio = self.given.utterance.audio
        start = audio.start if audio else self.given.utterance.start
        return start, audio.end if audio and audio.end else max(self.result.seconds, start)

    @property
    def speaker(self) -> str:
        """As the transcript names the speaker, or else the id."""
        origin = self.given.origin
        return origin.tier if origin and origin.tier else self.result.speaker


class Track(NamedTuple):
    """One speaker's turns that do not overlap, in order. The only speaker of a recording may have no name."""

    name: str
    turns: list[Turn]


class Recording(NamedTuple):
    """All results for one recording. `name` is the path of its files in the output folder, without a suffix."""

    name: str
    tracks: list[Track]

    @property
    def turns(self) -> list[Turn]:
        return [turn for track in self.tracks for turn in track.turns]

    @property
    def seconds(self) -> float:
        return max(turn.result.seconds for turn in self.turns)

    @property
    def audio(self) -> AudioSource | None:
        return self.turns[0].given.utterance.audio


def without_others_speech(recording: Recording) -> Recording:
    """Speech that one utterance lacks is not untranscribed if most of it lies in another, such as the next turn."""
    if not any(turn.result.untranscribed for turn in recording.turns):
        return recording
    spoken = [turn for turn in recording.turns if turn.result.words]
    starts, ends = np.array([turn.extent for turn in spoken]).reshape(-1, 2).T
    ids = np.array([turn.result.id for turn in spoken], str)

    def own(turn: Turn) -> Turn:
        stretches = []
        for span in turn.result.untranscribed:
            overlaps = (np.minimum(ends, span.end) - np.maximum(starts, span.start)).clip(0)
            if 2 * overlaps[ids != turn.result.id].sum() < span.end - span.start:
                stretches.append(span)
        return Turn(turn.given, replace(turn.result, untranscribed=tuple(stretches)))

    return recording._replace(tracks=[Track(name, list(map(own, turns))) for name, turns in recording.tracks])


def file_names(ids: Iterable[str]) -> dict[str, str]:
    """For each id, a name that stays inside its folder, and differs from the others in more than case."""
    names, taken = {}, set[str]()
    for key in sorted(set(ids)):
        plain = "".join(c if c.isprintable() and c not in '/\\:*?"<>| ' else "_" for c in key)
        if plain.startswith(".") or not plain:
            plain = f"_{plain}"
        plain = plain.encode()[:_MAX_ID_BYTES].decode(errors="ignore")
        name, copies = plain, 1
        while name.casefold() in taken:
            copies += 1
            name = f"{plain}_{copies}"
        taken.add(name.casefold())
        names[key] = name
    return names


def recording_names(items: Sequence[InputUtterance], reserved: Collection[str] = ()) -> dict[str, str]:
    """For each recording, its path in its folder or else its id, with a number added where two would clash."""
    mirrored = {item.utterance.recording: item.origin.name for item in items if item.origin}
    for recording, name in mirrored.items():
        folder, slash, stem = name.encode(errors="replace").rpartition(b"/")
        mirrored[recording] = (folder + slash + stem[:_MAX_NAME_BYTES]).decode(errors="ignore")
    wanted = mirrored | file_names(item.utterance.recording for item in items if not item.origin)
    names, taken, claimed = {}, set(reserved), set(wanted.values())
    for recording, plain in wanted.items():
        name, copies = plain, 1
        while name in taken or (copies > 1 and name in claimed):
            copies += 1
            name = f"{plain}_{copies}"
        taken.add(name)
        names[recording] = name
    return names


def group_recordings(
    items: Sequence[InputUtterance], results: Iterable[Transcript], names: dict[str, str]
) -> list[Recording]:
    """Gather the results by recording, in the order of their `names`."""
    by_id = {result.id: result for result in results}
    turns = defaultdict(list)
    for item in items:
        turns[names[item.utterance.recording]].append(Turn(item, by_id[item.utterance.id]))
    return [Recording(name, _tracks(turns[name])) for name in sorted(turns)]


def _tracks(turns: list[Turn]) -> list[Track]:
    speakers = defaultdict(list)
    for turn in turns:
        speakers[turn.speaker if turn.given.has_speaker else ""].append(turn)
    is_named = any(turn.given.origin and turn.given.origin.tier for turn in turns)
    tracks = []
    for speaker, own in speakers.items():
        lanes = _lanes(own)
        if len(speakers) == len(lanes) == 1 and not is_named:
            return [Track("", lanes[0])]
        name = speaker or "speaker"
        tracks += [Track(f"{name} ({n})" if n > 1 else name, lane) for n, lane in enumerate(lanes, 1)]
    return tracks


def _lanes(turns: list[Turn]) -> list[list[Turn]]:
    """Deal turns into as few lists as keeps the words in each from overlapping."""
    lanes: list[list[Turn]] = [[]]
    ends = [0.0]
    for turn in sorted(turns, key=lambda turn: turn.extent):
        index = 0
        if turn.result.words:
            start, end = turn.extent
            index = next((index for index, last in enumerate(ends) if last <= start + 1e-3), len(lanes))
            if index == len(lanes):
                lanes.append([])
                ends.append(end)
            ends[index] = end
        lanes[index].append(turn)
    return lanes
