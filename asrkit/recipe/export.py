"""Stage 7: each system as a Kaldi experiment folder, with training alignments and test speakers' transforms."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from asrkit.export.folder import export_obstacle, write_alignments, write_experiment
from asrkit.export.lang import GraphWeights, write_lang
from asrkit.io.archives import write_archive
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard, make_shards
from asrkit.progress import log, progress
from asrkit.recipe.experiment import Experiment
from asrkit.recipe.products import fold_prefix, save_model
from asrkit.recognizer import Recognizer, adapt_to_hypotheses
from asrkit.systems.system import System
from asrkit.training.alignment import AlignedSet
from asrkit.training.grammars import MAX_UNSEEN_WORDS
from asrkit.training.recognition import blind_shards
from asrkit.workdir.digests import file_digest
from asrkit.workdir.steps import StepResult


def export_system(experiment: Experiment, name: str) -> None:
    """export/<name>, unless Kaldi cannot hold the system."""
    system, saved = experiment.tuned(name).system, save_model(experiment, name)
    aligned = experiment.builder.aligned(system.flat_start(), system.flat_start())

    def make(folder: Path) -> str | None:
        recognizer = Recognizer.load(saved.folder)
        if reason := export_obstacle(recognizer):
            return reason
        experiment.space.announce(f"Exporting {name}")
        _copy(_lang(experiment, recognizer, saved.folder), folder / "lang")
        _copy(_alignments(aligned, recognizer), folder)
        write_experiment(folder, recognizer, name)
        if recognizer.adaptation:
            _write_fmllr(folder / "fmllr.ark", experiment, system, recognizer)
        return None

    inputs = [saved.key, aligned.key, experiment.test.speech(system).audio_key]
    if reason := experiment.space.work.step(f"{fold_prefix(experiment)}export/{name}", inputs, make).value:
        log.info(f"{name} is not exported, as {reason}.")


def _copy(shared: StepResult, folder: Path) -> None:
    # New times tell mkgraph.sh that what it made from earlier files is stale.
    shutil.copytree(shared.folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)


def _lang(experiment: Experiment, recognizer: Recognizer, saved: Path) -> StepResult:
    """Built once for all systems with these phones, words and weights."""
    weights, vocabulary = GraphWeights.of(recognizer), experiment.builder.vocabulary
    sets = vocabulary.corpus.sets.values()

    def make(folder: Path) -> None:
        used = {word for data in sets for each in data.utterances for word in vocabulary.words(each)}
        used.update(recognizer.grammar.ngram.words)
        # A general dictionary would add 60 MB to every system.
        is_general = len(vocabulary.lexicon.keys() - used) > MAX_UNSEEN_WORDS
        write_lang(
            folder, replace(recognizer, vocabulary=recognizer.entries(used.__contains__)) if is_general else recognizer
        )

    words = [file_digest(saved / "lexiconp.txt"), experiment.builder.words().key, [data.key for data in sets]]
    name = f"kaldi/lang@{weights.scale:g},{weights.word_cost:g}"
    return experiment.space.step(name, [recognizer.model.phones, words, weights], make)


def _alignments(aligned: AlignedSet, recognizer: Recognizer) -> StepResult:
    """The monophones' alignment, converted once for each tree. A model with phones of its own aligns afresh."""
    data, model = aligned.data, recognizer.model
    shares_phones = list(model.phones) == data.vocabulary.phones

    def make(folder: Path) -> None:
        if shares_phones:
            shards, alignments = data.local_shards(), iter(aligned.alignments())
        else:
            shards = make_shards(data.speech.clips, recognizer.lexicon, 0)
            alignments = data.space.jobs.map(align_shard, shards, model=model)
        write_alignments(folder, model, zip(shards, alignments, strict=True))

    inputs = [aligned.key, model.tree, None if shares_phones else model.gmm.means]
    return data.space.step(f"kaldi/ali-{model.tree.n_pdfs}", inputs, make)


def _transforms(shard: Shard, **system: Any) -> dict[str, np.ndarray]:
    transforms = adapt_to_hypotheses(shard, **system)[0].transforms
    owners = dict.fromkeys(clip.speaker if system["adaptation"].per_speaker else clip.id for clip in shard.clips)
    return dict(zip(owners, transforms.matrices.astype(np.float32), strict=True)) if transforms else {}


def _write_fmllr(path: Path, experiment: Experiment, system: System, recognizer: Recognizer) -> None:
    shards = blind_shards(experiment.builder.speech(experiment.split.test, system).clips)
    parts = {"model": recognizer.model, "decoder": recognizer.decoder, "adaptation": recognizer.adaptation}
    results = experiment.space.jobs.map(_transforms, shards, config=recognizer.decode, **parts)
    # A speaker who fills several shards keeps the transform of the last.
    table = {key: matrix for result in progress(results, "fMLLR", len(shards)) for key, matrix in result.items()}
    write_archive(path, sorted(table.items()))
