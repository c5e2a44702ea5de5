"""Finding the recordings under a folder, and the transcripts beside each."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from asrkit.data.annotations import SUBTITLE_SUFFIXES, TIER_SUFFIXES
from asrkit.data.faults import Fault, Unread
from asrkit.io.owned import OwnedFiles

TEXT_SUFFIXES = (".lab", ".txt")
# What lists the files that `align` and `transcribe` wrote into a folder.
ALIGNMENT_RECORD, TRANSCRIPTION_RECORD = ".asrkit-alignment", ".asrkit-transcription"

_COMMON_SUFFIXES = (".wav", ".flac", ".sph", ".aif", ".aiff", ".ogg", ".opus", ".mp3")
# Files of these kinds often lie beside a copy that was converted to one of the above.
_DEVICE_SUFFIXES = (
    *(".m4a", ".m4b", ".aac", ".caf", ".amr", ".3gp", ".3ga", ".wma", ".oga", ".weba", ".mka", ".mp2", ".ac3", ".wv"),
    *(".aifc", ".au", ".w64", ".rf64", ".bwf"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".m2ts", ".ogv"),
)
_TRANSCRIPT_SUFFIXES = TEXT_SUFFIXES + TIER_SUFFIXES + SUBTITLE_SUFFIXES  # In order of precedence.


def find_recordings(root: Path, faults: list[Fault], use_outputs: bool) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each audio file with its transcripts, in order of precedence.

    A file that asrkit wrote is a transcript only with `use_outputs`, and where there is no other.
    """
    ours: set[Path] = set()
    outputs: list[Path] = []
    for folder, files in walk(root, faults):
        for record in (ALIGNMENT_RECORD, TRANSCRIPTION_RECORD):
            if os.path.isfile(folder / record):  # noqa: PTH113  Unlike pathlib's, it never raises.
                outputs.append(folder)
                ours.update(folder / name for name in OwnedFiles(folder, record).checksums)
        recordings = _choose_recordings(files, faults)
        if not recordings and any(folder.is_relative_to(output) for output in outputs):
            continue
        transcripts: dict[str, list[Path]] = {}
        for file in files:
            if file.suffix.lower() in _TRANSCRIPT_SUFFIXES:
                transcripts.setdefault(stem_of(file), []).append(file)
        stems = set(map(stem_of, recordings))
        unused = [own[0] for stem, own in transcripts.items() if stem not in stems and own[0] not in ours]
        _name_unused(unused, faults, as_one=not recordings)
        for audio in recordings:
            candidates = transcripts.get(stem_of(audio), [])
            if (theirs := [file for file in candidates if file not in ours]) or not use_outputs:
                candidates = theirs
            yield audio, sorted(candidates, key=lambda file: _TRANSCRIPT_SUFFIXES.index(file.suffix.lower()))


def walk(root: Path, faults: list[Fault]) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder with its files, in a fixed order, and without hidden ones."""

    def note(error: OSError) -> None:
        faults.append(Fault(f"{error.filename}: cannot be listed ({error.strerror}). Check its permissions."))

    seen = set()
    for name, subfolders, file_names in os.walk(root, onerror=note, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in seen:  # A link back to a folder already read.
            subfolders.clear()
            continue
        seen.add(real)
        # Hidden files include the `._name.wav` that macOS leaves on other file systems, which are not audio.
        subfolders[:] = sorted(sub for sub in subfolders if not sub.startswith("."))
        yield folder, [folder / file for file in sorted(file_names) if not file.startswith(".")]


def stem_of(file: Path) -> str:
    """A file's name without its suffix, in one Unicode form, as macOS and other systems store different ones."""
    return unicodedata.normalize("NFC", file.stem)


def _name_unused(transcripts: list[Path], faults: list[Fault], as_one: bool) -> None:
    remedy = "Add or rename the recording."
    if as_one and len(transcripts) > 1:
        first = transcripts[0]
        message = f"{first.parent}: has {len(transcripts)} transcripts, such as {first.name}, and no audio. {remedy}"
        faults.append(Unread(message, fatal=False))
        return
    for path in transcripts:
        faults.append(Unread(f"{path}: has no audio of the same name, so it is not used. {remedy}", fatal=False))


def _choose_recordings(files: list[Path], faults: list[Fault]) -> list[Path]:
    """The audio and video files, less those that have a converted copy beside them."""
    common = {stem_of(file): file for file in files if file.suffix.lower() in _COMMON_SUFFIXES}
    recordings = []
    for file in files:
        if file.suffix.lower() in _DEVICE_SUFFIXES and (copy := common.get(stem_of(file))):
            faults.append(Unread(f"{file}: not used, as {copy.name} is taken for a copy. Rename one if not.", False))
        elif file.suffix.lower() in _COMMON_SUFFIXES + _DEVICE_SUFFIXES:
            recordings.append(file)
    return recordings
