"""Training any system, and running a whole experiment."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from asrkit.api.models import Example, StrPath
from asrkit.corpus.config import CorpusFiles
from asrkit.data.datadir import Utterance, write_data_dir
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd
from asrkit.features.mfcc import MfccConfig
from asrkit.io.archives import write_archive
from asrkit.io.files import write_text
from asrkit.jobs import Jobs, one_blas_thread, open_jobs
from asrkit.recipe.settings import TRAIN_DEFAULTS, Settings, load_settings
from asrkit.recipe.stages import Recipe
from asrkit.recognizer import Recognizer
from asrkit.report.write import read_results
from asrkit.steps.train import train_system
from asrkit.steps.training_data import read_training_inputs
from asrkit.systems.names import named_system
from asrkit.systems.system import System
from asrkit.workdir.lock import claim
from asrkit.workdir.steps import WorkDir

GivenSettings = Settings | Mapping[str, Any] | StrPath | None


def preset(name: str, settings: GivenSettings = None) -> System:
    """The system that a name such as `tri-lda-mllt-sat` stands for. Change it with `dataclasses.replace`."""
    return named_system(name, _settings(settings))


def train(
    data: StrPath | Iterable[tuple[Any, ...]],
    lexicon: StrPath | Mapping[str, str] | None,
    system: str | System = "base",
    *,
    lm: StrPath | None = None,
    settings: GivenSettings = None,
    front_end: FrontEnd | StrPath | None = MfccConfig(),
    nj: int | None = None,
) -> Recognizer:
    """Train on a data directory, a folder of audio, or examples. With no lexicon, letters are the phones.

    For audio, `front_end` may name a pretrained encoder. For examples it is what made their features, or None if they
    are your own.
    """
    if isinstance(front_end, str | PathLike):
        settings, front_end = structs.replace(_settings(settings, TRAIN_DEFAULTS), front_end=os.fspath(front_end)), None
    with tempfile.TemporaryDirectory() as scratch, one_blas_thread():
        if isinstance(lexicon, Mapping):
            write_text(Path(scratch, "lexicon.txt"), "".join(f"{word}\t{phones}\n" for word, phones in lexicon.items()))
            lexicon = Path(scratch, "lexicon.txt")
        folder = (
            Path(data) if isinstance(data, str | PathLike) else _write_examples(Path(scratch, "data"), data, front_end)
        )
        files, chosen = CorpusFiles({"train": folder}, _path(lexicon), _path(lm)), _settings(settings, TRAIN_DEFAULTS)
        inputs = read_training_inputs(folder, chosen.audio)
        recognizer = train_system(files, inputs, system, chosen, chosen.audio, chosen.lexicon, chosen.seed, Jobs(nj))
    if isinstance(data, str | PathLike) or front_end is None:
        return recognizer
    if front_end.dim != recognizer.front_end.dim:
        raise AsrkitError("The examples' features are not as wide as the `front_end`'s. Give theirs, or None.")
    return replace(recognizer, front_end=front_end)


def run_experiment(
    work_dir: StrPath,
    train: StrPath,
    test: StrPath,
    lexicon: StrPath | None,
    systems: Iterable[str | System] | None = None,
    *,
    dev: StrPath | None = None,
    adapt: StrPath | None = None,
    lm: StrPath | None = None,
    words: StrPath | None = None,
    settings: GivenSettings = None,
    nj: int | None = None,
    cluster: str | None = None,
) -> dict[str, Any]:
    """Do what `./run.sh --recipe custom` does, and return the content of results.json."""
    chosen, listed = _settings(settings), [systems] if isinstance(systems, str | System) else list(systems or ())
    if listed:
        chosen = structs.replace(chosen, systems=tuple(s if isinstance(s, str) else s.name for s in listed))
    folders = {"train": train, "dev": dev, "test": test, "adapt": adapt}
    sets = {name: Path(folder) for name, folder in folders.items() if folder is not None}
    files, root = CorpusFiles(sets, _path(lexicon), _path(lm), words=_path(words)), Path(work_dir)
    descriptor = claim(root)
    try:
        with one_blas_thread(), open_jobs(nj, cluster, root) as jobs:
            Recipe(files, chosen, WorkDir(root), jobs, [each for each in listed if isinstance(each, System)]).run()
    finally:
        os.close(descriptor)
    return read_results(root)


def _settings(given: GivenSettings, defaults: Settings = Settings()) -> Settings:
    if isinstance(given, Settings):
        return given.checked()
    if isinstance(given, str | PathLike):
        return load_settings([Path(given)], None, defaults)
    return load_settings([], given, defaults)


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def _write_examples(folder: Path, given: Iterable[tuple[Any, ...]], front_end: FrontEnd | None) -> Path:
    """A data directory of the examples' features."""
    examples, archive = [Example(*example) for example in given], folder / "feats.ark"
    if not examples or any(example.transcript is None for example in examples):
        raise AsrkitError("Give at least one example, and each a transcript.")
    offsets = write_archive(archive, ((str(each.id), np.asarray(each.features, np.float32)) for each in examples))
    utterances = []
    for (key, _, text, speaker), offset in zip(examples, offsets, strict=True):
        words = tuple(text.split() if isinstance(text, str) else text or ())
        utterances.append(Utterance(str(key), str(speaker or key), words, None, f"{archive}:{offset}", str(key)))
    write_data_dir(folder, utterances, frame_shift=(front_end or FrontEnd).frame_shift)
    return folder
