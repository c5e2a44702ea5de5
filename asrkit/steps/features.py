"""Writing a corpus's features for other tools."""

from pathlib import Path

from asrkit.corpus.feature_archive import write_features
from asrkit.data.folder import read_corpus
from asrkit.errors import AsrkitError
from asrkit.features.extraction import all_features
from asrkit.features.front_end import FrontEnd
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs


def extract_features(data: Path, out: Path, front_end: FrontEnd, audio: AudioConfig, jobs: Jobs) -> None:
    """`write_features` for a data directory or a folder of audio. It replaces no file."""
    names = [f"{table}.{kind}" for table in ("feats", "cmvn") for kind in ("ark", "scp")]
    if taken := [name for name in names if (out / name).exists()]:
        raise AsrkitError(f"{out}: already holds {taken[0]}. Name another folder, or remove that file.")
    utterances = read_corpus(data, need_text=False, allow_pipes=audio.allow_pipes)
    write_features(utterances, all_features(utterances, front_end, audio, jobs), out, out.resolve())
