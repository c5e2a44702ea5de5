"""Stage 7: each system as a Kaldi experiment folder, with training alignments and test speakers' transforms."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from asrkit.export.folder import SCRIPT_TEMPLATE, export_obstacle, write_alignments, write_experiment
from asrkit.export.lang import GraphWeights, write_lang
from asrkit.io.archives import write_archive
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard, make_shards
from asrkit.progress import log, progress
from asrkit.recognizer import Recognizer, recognise_shard
from asrkit.steps.experiment import Experiment, System
from asrkit.steps.recognise import blind_shards
from asrkit.steps.trainer import Trainer
from asrkit.steps.work import Done, digest, file_digest

_STAGE = 7


def export_system(experiment: Experiment, system: System) -> Done:
    """export/<system>. The step's value is the reason why there is no such folder, or None."""
    trainer, saved = experiment.task.trainer, experiment.save_tuned(system)

    def make(folder: Path) -> str | None:
        recognizer = Recognizer.load(saved.folder)
        if reason := export_obstacle(recognizer):
            return reason
        trainer.announce(f"Exporting {system.name}")
        _copy(_lang(experiment, recognizer, saved.folder), folder / "lang")
        _copy(_alignments(trainer, recognizer, system), folder)
        write_experiment(folder, recognizer, system.name)
        if recognizer.adaptation:
            _write_fmllr(folder / "fmllr.ark", experiment, recognizer)
        return None

    inputs = [saved.key, trainer.base.key, experiment.split.test.key, file_digest(SCRIPT_TEMPLATE)]
    done = trainer.step(_STAGE, f"export/{system.name}", inputs, make)
    if done.value:
        log.info(f"{system.name} is not exported, as {done.value}.")
    return done


def _copy(shared: Done, folder: Path) -> None:
    # New times tell mkgraph.sh that what it made from earlier files is stale.
    shutil.copytree(shared.folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)


def _lang(experiment: Experiment, recognizer: Recognizer, saved: Path) -> Done:
    """Built once for all systems with these phones, words and weights."""
    lexicon = file_digest(saved / "lexiconp.txt")
    weights = GraphWeights.of(recognizer)
    name = f"train/kaldi/lang-{len(recognizer.model.phones)}@{weights.scale:g},{weights.word_cost:g}"
    inputs = [recognizer.model.phones, lexicon, experiment.task.words.key, weights]
    return experiment.task.trainer.step(_STAGE, name, inputs, lambda folder: write_lang(folder, recognizer))


def _alignments(trainer: Trainer, recognizer: Recognizer, system: System) -> Done:
    """Base's alignment, converted once for each tree. A model with phones of its own aligns afresh."""
    model = recognizer.model
    shares_phones = list(model.phones) == trainer.corpus.phones

    def make(folder: Path) -> None:
        if shares_phones:
            shards, alignments = trainer.local_shards(), iter(trainer.alignments())
        else:
            shards = make_shards(trainer.speech.clips, recognizer.lexicon, 0)
            alignments = trainer.jobs.map(align_shard, shards, model=model)
        write_alignments(folder, model, zip(shards, alignments, strict=True))

    inputs = [trainer.base.key if shares_phones else system.key, digest([part.tobytes() for part in model.tree])]
    return trainer.step(_STAGE, f"train/kaldi/ali-{model.tree.n_pdfs if shares_phones else system.name}", inputs, make)


def _transforms(shard: Shard, **system: Any) -> dict[str, np.ndarray]:
    transforms = recognise_shard(shard, **system).shard.transforms
    owners = dict.fromkeys(clip.speaker if system["adaptation"].per_speaker else clip.id for clip in shard.clips)
    return dict(zip(owners, transforms.matrices.astype(np.float32), strict=True)) if transforms else {}


def _write_fmllr(path: Path, experiment: Experiment, recognizer: Recognizer) -> None:
    shards = blind_shards(experiment.split.test.clips)
    system = {"model": recognizer.model, "decoder": recognizer.decoder, "adaptation": recognizer.adaptation}
    results = experiment.corpus.jobs.map(_transforms, shards, config=recognizer.decode, **system)
    # A speaker who fills several shards keeps the transform of the last.
    table = {key: matrix for result in progress(results, "fMLLR", len(shards)) for key, matrix in result.items()}
    write_archive(path, sorted(table.items()))
