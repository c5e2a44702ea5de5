"""Writing a corpus's features for other tools."""

from pathlib import Path

from asrkit.corpus.corpus import source_stamp
from asrkit.corpus.feature_archive import index_features, write_features
from asrkit.data.folder import read_corpus
from asrkit.errors import AsrkitError
from asrkit.features.extraction import resumable_features
from asrkit.features.front_end import FrontEnd
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.workdir.digests import digest


def extract_features(data: Path, out: Path, front_end: FrontEnd, audio: AudioConfig, jobs: Jobs) -> None:
    """Write feats.ark and cmvn.ark for a data directory or a folder. It replaces no file, and resumes after a kill."""
    names = [f"{table}.{kind}" for table in ("feats", "cmvn") for kind in ("ark", "scp")]
    if taken := [name for name in names if (out / name).exists()]:
        raise AsrkitError(f"{out}: already holds {taken[0]}. Name another folder, or remove that file.")
    utterances = read_corpus(data, need_text=False, allow_pipes=audio.allow_pipes)
    checkpoint = out / f".checkpoint-{digest([front_end.description(), audio, [*map(source_stamp, utterances)]])}"
    matrices = resumable_features(checkpoint, utterances, front_end, audio, jobs)
    index_features(utterances, [write_features(utterances, matrices, out / "feats.ark")], out, out.resolve())
    checkpoint.unlink(missing_ok=True)
