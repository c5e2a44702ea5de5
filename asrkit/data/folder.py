"""Folders of audio files, each beside a `.txt` or `.lab` transcript of the same name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from asrkit.data.datadir import Scan, Utterance, scan_data_dir
from asrkit.data.faults import Fault, checked_lines
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioSource

AUDIO_SUFFIXES = (".wav", ".flac", ".sph", ".aif", ".aiff", ".ogg", ".opus", ".mp3")
TEXT_SUFFIXES = (".txt", ".lab")


def read_corpus(path: Path, *, need_text: bool = True, allow_pipes: bool = False) -> list[Utterance]:
    """Read a Kaldi data directory, or else a folder of audio with transcripts."""
    return scan_corpus(Path(path), need_text=need_text, allow_pipes=allow_pipes).accept()


def scan_corpus(path: Path, *, need_text: bool = True, allow_pipes: bool = False) -> Scan:
    """Like `read_corpus`, but return the faults in place of raising them."""
    if (path / "wav.scp").exists() or (path / "feats.scp").exists():
        return scan_data_dir(path, need_text=need_text, allow_pipes=allow_pipes)
    return _scan_folder(path, need_text)


def read_folder(path: Path, *, need_text: bool = True) -> list[Utterance]:
    """Return the utterances sorted by speaker and id. The subfolder that holds a file is its speaker."""
    return _scan_folder(Path(path), need_text).accept()


def _scan_folder(path: Path, need_text: bool) -> Scan:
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
            if re.search("[\n\r\ud800-\udfff]", str(audio)):
                faults.append(Fault(f"{str(audio)!r}: the name holds a line break or is not UTF-8. Rename the file."))
                continue
            key = unique_id(audio.stem, ids, f"{speaker}-" if speaker else "")
            candidates = transcripts.get(audio.stem, [])
            texts = {tuple(w for _, line in checked_lines(c, faults) for w in line.split()) for c in candidates}
            if len(texts) > 1:
                faults.append(Fault(f"{' and '.join(map(str, candidates))} differ. Keep the right one."))
            elif texts:
                places["text", key] = str(candidates[0])
            elif need_text:
                faults.append(Fault(f"{audio}: has no transcript. Write its words in {audio.stem}.txt beside it."))
            words = texts.pop() if len(texts) == 1 else None
            utterances.append(Utterance(key, speaker or key, words, AudioSource(str(audio)), None, key))
    if not utterances:
        faults.append(
            Fault(f"{path}: holds no wav.scp, feats.scp or audio ({', '.join(AUDIO_SUFFIXES)}). Check the path.")
        )
    if any(u.speaker == u.id for u in utterances):
        faults.append(Fault(f"{path}: each file outside a subfolder is its own speaker.", fatal=False))
    return Scan(utterances, faults, lambda name, key: places.get((name, key), ""))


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
                transcripts.setdefault(file.stem, []).append(file)
        if recordings := [file for file in files if file.suffix.lower() in AUDIO_SUFFIXES]:
            yield folder, recordings, transcripts


def unique_id(name: str, taken: set[str], prefix: str = "") -> str:
    """Turn a name into an id that is not in `taken`, and add it there."""
    plain = prefix + "".join(c if c.isprintable() and c > "," else "_" for c in name)
    key, copies = plain, 1
    while key in taken:
        copies += 1
        key = f"{plain}_{copies}"
    taken.add(key)
    return key
