"""Folders of audio files, each beside a `.txt` or `.lab` transcript of the same name."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from asrkit.data.datadir import Scan, Utterance, scan_data_dir
from asrkit.data.faults import Fault, Unread, checked_lines
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioSource, Source

_COMMON_SUFFIXES = (".wav", ".flac", ".sph", ".aif", ".aiff", ".ogg", ".opus", ".mp3")
# Files of these kinds often lie beside a copy that was converted to one of the above.
_DEVICE_SUFFIXES = (
    *(".m4a", ".m4b", ".aac", ".caf", ".amr", ".3gp", ".3ga", ".wma", ".oga", ".weba", ".mka", ".mp2", ".ac3", ".wv"),
    *(".aifc", ".au", ".w64", ".rf64", ".bwf"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".m2ts", ".ogv"),
)
TEXT_SUFFIXES = (".txt", ".lab")


def read_corpus(
    path: Path, *, need_text: bool = True, allow_pipes: bool = False, source: Source | None = None
) -> list[Utterance]:
    """Read a Kaldi data directory, or else a folder of audio with transcripts."""
    return scan_corpus(Path(path), need_text=need_text, allow_pipes=allow_pipes, source=source).accept()


def scan_corpus(
    path: Path,
    *,
    need_text: bool = True,
    allow_pipes: bool = False,
    source: Source | None = None,
    use_text: bool = True,
) -> Scan:
    """Like `read_corpus`, but return the faults in place of raising them. Without `use_text`, no transcript is read."""
    if (path / "wav.scp").exists() or (path / "feats.scp").exists():
        return scan_data_dir(path, need_text=need_text, allow_pipes=allow_pipes, source=source, use_text=use_text)
    if source == "features":
        raise AsrkitError(
            f"{path}: has no feats.scp. Name a data directory that has, or leave out `--source features`."
        )
    return _scan_folder(path, need_text, use_text)


def read_folder(path: Path, *, need_text: bool = True) -> list[Utterance]:
    """Return the utterances sorted by speaker and id. The subfolder that holds a file is its speaker."""
    return _scan_folder(Path(path), need_text).accept()


def _scan_folder(path: Path, need_text: bool, use_text: bool = True) -> Scan:
    if not path.is_dir():
        raise AsrkitError(f"{path}: not a folder. Name a data directory, or a folder of audio with transcripts.")
    root = path.resolve()
    utterances: list[Utterance] = []
    faults: list[Fault] = []
    places: dict[tuple[str, str], str] = {}
    ids: set[str] = set()
    speakers: set[str] = set()
    for folder, recordings, transcripts in _walk(root, faults):
        # Kaldi needs ids to sort as their speakers do, so the dash after a speaker must sort before all within one.
        speaker_name = "_".join(folder.relative_to(root).parts).replace("-", "_")
        speaker = unique_id(speaker_name, speakers) if speaker_name else None
        for audio in recordings:
            key = unique_id(audio.stem, ids, f"{speaker}-" if speaker else "")
            own: list[Fault] = []
            source: AudioSource | None = AudioSource(str(audio))
            if re.search("[\n\r\ud800-\udfff]", str(audio)):
                own.append(Fault(f"{str(audio)!r}: the name holds a line break or is not UTF-8. Rename the file."))
                source = None
            words = None
            if use_text and (candidates := transcripts.get(_stem(audio))):
                words, places["text", key] = _read_transcript(candidates, own), str(candidates[0])
            elif need_text:
                own.append(Fault(f"{audio}: has no transcript. Write its words in {audio.stem}.txt beside it."))
            faults += [Fault(fault.message, key=key) for fault in own]
            utterances.append(Utterance(key, speaker or key, words, source, None, key))
    if not utterances:
        faults.append(Fault(f"{path}: holds no wav.scp, feats.scp or audio files. Check the path."))
    if any(u.speaker == u.id for u in utterances):
        faults.append(Fault(f"{path}: each file outside a subfolder is its own speaker.", fatal=False))
    return Scan(utterances, faults, lambda name, key: places.get((name, key), ""))


def _read_transcript(candidates: list[Path], faults: list[Fault]) -> tuple[str, ...] | None:
    texts = {
        tuple(word for _, line in checked_lines(path, faults, any_space=True) for word in line.split())
        for path in candidates
    }
    if len(texts) > 1:
        faults.append(Fault(f"{' and '.join(map(str, candidates))} differ. Keep the right one."))
        return None
    return texts.pop()


def _stem(file: Path) -> str:
    """A file's name without its suffix, in one Unicode form, as macOS and other systems store different ones."""
    return unicodedata.normalize("NFC", file.stem)


def _walk(root: Path, faults: list[Fault]) -> Iterator[tuple[Path, list[Path], dict[str, list[Path]]]]:
    """Yield each folder that holds audio, its audio files, and its transcripts by stem, in a fixed order."""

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
        files = [folder / file for file in sorted(file_names) if not file.startswith(".")]
        transcripts: dict[str, list[Path]] = {}
        for file in files:
            if file.suffix.lower() in TEXT_SUFFIXES:
                transcripts.setdefault(_stem(file), []).append(file)
        recordings = _choose_recordings(files, faults)
        stems = set(map(_stem, recordings))
        for stem, own in transcripts.items():
            if stem not in stems:
                message = f"{own[0]}: has no audio of the same name, so it is not used. Add or rename the recording."
                faults.append(Unread(message, fatal=False))
        if recordings:
            yield folder, recordings, transcripts


def _choose_recordings(files: list[Path], faults: list[Fault]) -> list[Path]:
    """The audio and video files, less those that have a converted copy beside them."""
    common = {_stem(file): file for file in files if file.suffix.lower() in _COMMON_SUFFIXES}
    recordings = []
    for file in files:
        if file.suffix.lower() in _DEVICE_SUFFIXES and (copy := common.get(_stem(file))):
            faults.append(Unread(f"{file}: not used, as {copy.name} is taken for a copy. Rename one if not.", False))
        elif file.suffix.lower() in _COMMON_SUFFIXES + _DEVICE_SUFFIXES:
            recordings.append(file)
    return recordings


def unique_id(name: str, taken: set[str], prefix: str = "") -> str:
    """Turn a name into an id that is not in `taken`, and add it there."""
    plain = prefix + "".join(c if c.isprintable() and c > "," else "_" for c in name)
    key, copies = plain, 1
    while key in taken:
        copies += 1
        key = f"{plain}_{copies}"
    taken.add(key)
    return key
