"""Kaldi data directories: `wav.scp` or `feats.scp`, with `segments`, `text` and `utt2spk` where they exist."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from asrkit.data.faults import Fault, Unread, Unreadable, keyed_lines, raise_fatal
from asrkit.errors import AsrkitError
from asrkit.io.audio import PIPE_REFUSAL, AudioSource, Source
from asrkit.io.files import read_lines
from asrkit.io.owned import OwnedFiles
from asrkit.progress import log

DEFAULT_FRAME_SHIFT = 0.01  # Of a feats.scp with no `frame_shift` file, as in Kaldi.
ARCHIVE_POSITION = re.compile(r"(:\d+)?(\[[\d:, ]*\])?$")
TABLES_RECORD = ".asrkit-tables"


class Utterance(NamedTuple):
    """One utterance. It has either `audio` or `features`, which is its `feats.scp` entry with an absolute path."""

    id: str
    speaker: str
    words: tuple[str, ...] | None
    audio: AudioSource | None
    features: str | None
    recording: str
    start: float = 0.0  # of `features` in their recording, in seconds
    channel: int = 0  # that `features` were made from


class Origin(NamedTuple):
    """Where an utterance of a folder comes from, for outputs to mirror."""

    name: str  # its recording's path in the folder, without the suffix
    transcript: Path | None = None
    tier: str = ""  # its speaker, if the transcript names one
    has_speaker: bool = False  # whether a tier or a subfolder says who speaks


class Scan(NamedTuple):
    """What could be read of a corpus, and what could not. `place(table name, key)` gives an entry's file and line."""

    utterances: list[Utterance]
    faults: list[Fault]
    place: Callable[[str, str], str]
    frame_shift: float = DEFAULT_FRAME_SHIFT  # of its feats.scp, in seconds
    origins: Mapping[str, Origin] = {}  # by utterance, for a folder of audio

    def accept(self) -> list[Utterance]:
        """Raise the fatal faults, log the others, and return the utterances sorted by speaker and id."""
        raise_fatal(self.faults)
        for fault in self.faults:
            log.log(logging.WARNING if isinstance(fault, Unread) else logging.INFO, fault.message)
        return sorted(self.utterances, key=attrgetter("speaker", "id"))


class _Segment(NamedTuple):
    recording: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None


class _Table(dict[str, str]):
    """The first field of each line mapped to the rest, with line numbers kept for messages."""

    def __init__(self, path: Path, faults: list[Fault]) -> None:
        self.path, self.faults = path, faults
        self.lines: dict[str, int] = {}
        for number, key, value in keyed_lines(path, faults):
            if key in self:
                message = f"{path}:{number}: {key} is also on line {self.lines[key]}. Keep or rename one."
                faults.append(Fault(message, key=key))
            else:
                self[key] = value
                self.lines[key] = number

    def place(self, key: str) -> str:
        return f"{self.path}:{self.lines[key]}"

    def fault(self, key: str, message: str) -> None:
        self.faults.append(Fault(f"{self.place(key)}: {message}", key=key))


def read_table(path: Path) -> dict[str, str]:
    """Map the first field of each line to the rest of the line, which may be empty."""
    table = _Table(Path(path), [])
    raise_fatal(table.faults)
    return dict(table)


def read_data_dir(
    path: Path, *, need_text: bool = True, allow_pipes: bool = False, source: Source | None = None
) -> list[Utterance]:
    """Return the utterances sorted by speaker and id, without opening audio. One error lists every fault."""
    return scan_data_dir(Path(path), need_text=need_text, allow_pipes=allow_pipes, source=source).accept()


def scan_data_dir(
    path: Path,
    *,
    need_text: bool = True,
    allow_pipes: bool = False,
    source: Source | None = None,
    use_text: bool = True,
) -> Scan:
    """Read what can be read of a data directory, and gather its faults. `text` is read only with `use_text`."""
    faults: list[Fault] = []
    has_audio = _choose_source(path, source, faults) == "audio"
    names = ["wav.scp" if has_audio else "feats.scp", "segments"]
    if use_text:
        names.append("text")
    names.append("utt2spk" if (path / "utt2spk").exists() else "spk2utt")
    tables = {name: _Table(path / name, faults) for name in names if (path / name).exists()}
    if any(isinstance(fault, Unreadable) for fault in faults):
        return Scan([], faults, lambda name, key: "")
    index = tables.get("segments", tables["wav.scp"]) if has_audio else tables["feats.scp"]
    entries = _resolve_entries(tables[names[0]], allow_pipes)
    segments = _read_segments(tables)
    text = tables.get("text")
    speakers = _read_speakers(tables)

    if not index:
        faults.append(Fault(f"{index.path}: lists no utterances. Add one line for each."))
    if text is None and need_text:
        faults.append(Fault(f"{path / 'text'}: missing. Write one line for each utterance: its id, then its words."))
    if speakers is None:
        faults.append(Fault(f"{path}: no utt2spk, so each utterance is its own speaker.", fatal=False))
    if text and index:
        for key in text:
            if key not in index:
                text.fault(key, f"{key} is not in {index.path.name}. Add it there, or remove this line.")

    utterances = []
    for key in index:
        words = tuple(text[key].split()) if text and key in text else None
        if words is None and need_text and text is not None:
            index.fault(key, f"{key} has no line in text. Add its transcript, or remove this line.")
        if speakers is not None and key not in speakers:
            index.fault(key, f"{key} has no speaker. Add it to {names[-1]}.")
        speaker = speakers.get(key, key) if speakers else key
        recording, start, end, channel = segments.get(key) or _Segment(key)
        if not has_audio:
            utterances.append(Utterance(key, speaker, words, None, entries.get(key), recording, start, channel or 0))
            continue
        audio = None
        if (entry := entries.get(recording)) and (key in segments or "segments" not in tables):
            is_piped = entry.endswith("|")
            audio = AudioSource(entry[:-1].rstrip() if is_piped else entry, is_piped, start, end, channel)
        utterances.append(Utterance(key, speaker, words, audio, None, recording))
    frame_shift = DEFAULT_FRAME_SHIFT if has_audio else _read_frame_shift(path / "frame_shift", faults)
    return Scan(utterances, faults, lambda name, key: tables.get(name, index).place(key), frame_shift)


def _choose_source(path: Path, wanted: Source | None, faults: list[Fault]) -> Source:
    names: dict[Source, str] = {"audio": "wav.scp", "features": "feats.scp"}
    present = [source for source, name in names.items() if (path / name).exists()]
    if not present:
        raise AsrkitError(f"{path}: has neither wav.scp nor feats.scp. Name a Kaldi data directory.")
    source = wanted or present[0]
    if source not in present:
        raise AsrkitError(f"{path}: has no {names[source]}. Add it, or leave out `--source {source}`.")
    if len(present) > 1:
        (other,) = names.keys() - {source}
        message = f"{path}: using {names[source]}, not {names[other]}. `--source {other}` picks that."
        faults.append(Unread(message, fatal=False))
    return source


def _read_frame_shift(path: Path, faults: list[Fault]) -> float:
    if not path.exists():
        return DEFAULT_FRAME_SHIFT
    with suppress(ValueError):
        if 0 < (shift := float(" ".join(line for _, line in read_lines(path)))) <= 1:
            return shift
    faults.append(Unreadable(f"{path}: must hold the seconds from one frame to the next, such as 0.02. Correct it."))
    return DEFAULT_FRAME_SHIFT


def _resolve_entries(table: _Table, allow_pipes: bool) -> dict[str, str]:
    """Make the paths of an scp file absolute. Entries at fault are left out."""
    directory = table.path.parent.resolve()
    bases = list(dict.fromkeys(map(str, (Path.cwd(), directory, directory.parent))))

    def find(name: str) -> str | None:
        # os.path, as pathlib would double the time taken to read a data directory.
        if name.startswith("~"):
            name = os.path.expanduser(name)  # noqa: PTH111
        for candidate in [name] if name.startswith("/") else [f"{base}/{name}" for base in bases]:
            if os.path.isfile(candidate):  # noqa: PTH113
                return candidate
        return None

    has_positions = table.path.name == "feats.scp"
    find_file = cache(find) if has_positions else find  # An archive holds many entries.
    entries = {}
    for key, entry in table.items():
        if "\0" in entry:  # Already a fault, and no path or command can hold one.
            continue
        name = ARCHIVE_POSITION.sub("", entry) if has_positions else entry
        if not entry:
            table.fault(key, f"{key} has no path. Write the id, a space, and the path.")
        elif entry.endswith("|"):
            if allow_pipes:
                entries[key] = entry
            else:
                table.fault(key, f"`{entry}` {PIPE_REFUSAL}")
        elif found := find_file(name):
            entries[key] = found + entry[len(name) :]
        else:
            where = "" if name.startswith(("/", "~")) else f" under {' or '.join(bases)}"
            table.fault(key, f"no file {name}{where}. Correct the path, and write it without quotes.")
    return entries


def _read_segments(tables: dict[str, _Table]) -> dict[str, _Segment]:
    """Each utterance's place in its recording. Lines at fault are left out."""
    if (segments := tables.get("segments")) is None:
        return {}
    found = {}
    for key, value in segments.items():
        try:
            recording, start_field, end_field, *rest = value.split()
            start, end = float(start_field), float(end_field)
            (channel,) = map(int, rest) if rest else (None,)
        except ValueError:
            segments.fault(key, f"cannot read `{value}`. Write: utterance recording 1.25 3.5 [channel number].")
            continue
        if not (0 <= start < math.inf and (start < end < math.inf or end == -1)):
            segments.fault(key, f"runs from {start:g} to {end:g} s. Start at 0 or later, and end after that or at -1.")
        elif "wav.scp" in tables and recording not in tables["wav.scp"]:
            segments.fault(key, f"recording {recording} is not in wav.scp. Add it there, or remove this line.")
        else:
            found[key] = _Segment(recording, start, None if end == -1 else end, channel)
    return found


def _read_speakers(tables: dict[str, _Table]) -> dict[str, str] | None:
    if (utt2spk := tables.get("utt2spk")) is not None:
        for key, speaker in utt2spk.items():
            if len(speaker.split()) != 1:
                utt2spk.fault(key, f"{key} needs exactly one speaker. Write the speaker's id without spaces.")
        return utt2spk
    if (spk2utt := tables.get("spk2utt")) is None:
        return None
    speakers: dict[str, str] = {}
    for speaker, keys in spk2utt.items():
        for key in keys.split():
            if speakers.setdefault(key, speaker) != speaker:
                spk2utt.fault(speaker, f"{key} also belongs to {speakers[key]}. Give it one speaker.")
    return speakers


def write_data_dir(
    path: Path, utterances: Iterable[Utterance], *, check_order: bool = False, frame_shift: float = DEFAULT_FRAME_SHIFT
) -> None:
    """Write Kaldi's tables in byte order, replacing only tables that an earlier call wrote.

    `check_order` refuses ids that Kaldi's scripts would, because they sort one way by id and another by speaker.
    """
    ordered = sorted(utterances, key=attrgetter("id"))  # Code point order is UTF-8 byte order.
    _check_ids(ordered, check_order)
    has_segments = any(u.audio and (u.recording != u.id or u.audio != AudioSource(*u.audio[:2])) for u in ordered)
    tables: dict[str, dict[str, str]] = {name: {} for name in ("wav.scp", "feats.scp", "segments", "text", "utt2spk")}
    by_speaker: dict[str, list[str]] = {}
    for key, speaker, words, audio, features, recording, *_ in ordered:
        tables["utt2spk"][key] = speaker
        by_speaker.setdefault(speaker, []).append(key)
        if words is not None:
            tables["text"][key] = " ".join(words)
        if features is not None:
            tables["feats.scp"][key] = features
        if audio is not None:
            entry = f"{audio.path} |" if audio.piped else audio.path
            if tables["wav.scp"].setdefault(recording, entry) != entry:
                raise AsrkitError(f"Recording {recording} names two files. Give each its own id.")
            if has_segments:
                fields = (recording, audio.start, -1 if audio.end is None else audio.end, audio.channel)
                tables["segments"][key] = " ".join(str(field) for field in fields if field is not None)
    tables["spk2utt"] = {speaker: " ".join(keys) for speaker, keys in by_speaker.items()}
    tables["frame_shift"] = {} if frame_shift == DEFAULT_FRAME_SHIFT else {str(frame_shift): ""}
    _replace_tables(Path(path), tables)


def _check_ids(ordered: list[Utterance], check_order: bool) -> None:
    faults = [
        Fault(f"The id {name!r} is empty or holds a space. Rename it.")
        for name in sorted({name for u in ordered for name in (u.id, u.speaker, u.recording)})
        if name.split() != [name]
    ]
    for first, second in pairwise(ordered):
        if first.id == second.id:
            faults.append(Fault(f"Two utterances have the id {first.id}. Rename one."))
        elif check_order and first.speaker > second.speaker:
            faults.append(
                Fault(
                    f"Utterance {first.id} sorts before {second.id}, but its speaker {first.speaker} sorts after "
                    f"{second.speaker}, which Kaldi's scripts refuse. Use ids of the form speaker-utterance."
                )
            )
    raise_fatal(faults)


def _replace_tables(path: Path, tables: dict[str, dict[str, str]]) -> None:
    """Write the tables that have rows and remove the others, as a stale `segments` would change what the rest mean."""
    owned = OwnedFiles(path, TABLES_RECORD)
    texts = {
        name: "".join(f"{key} {value}".rstrip() + "\n" for key, value in sorted(rows.items()))
        for name, rows in tables.items()
        if rows
    }
    # A feats.scp made later from this audio is no obstacle, since wav.scp comes first.
    owned.check(name for name in tables if name in texts or name != "feats.scp")
    owned.write(texts)
