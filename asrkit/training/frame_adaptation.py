"""Models that adapt their frames: by fMLLR, with or without speaker-adaptive training, or by VTLN."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior
from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.adapt.sat import learn_prior, matrices_of, train_adaptively, with_transforms
from asrkit.adapt.vtln import estimate_warp
from asrkit.features.mfcc import MfccConfig, compute_warped_mfccs
from asrkit.io.audio import AudioSource, read_audio
from asrkit.io.files import load_arrays, save_arrays
from asrkit.model.acoustic import FORMAT_VERSION, AcousticModel
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import Shard
from asrkit.model.train import TrainConfig
from asrkit.training.alignment import AlignedSet, write_alignments
from asrkit.training.training_set import MODEL_FILE, TrainedModel, TrainingSet
from asrkit.training.trees import TreeShape
from asrkit.transforms.stats import ClassStats

ADAPTATION_FILE = "adaptation.npz"
_TRANSFORMS_FILE = "training_transforms.npz"
_WARPS = np.linspace(0.85, 1.15, 11)
_WARP_UTTERANCES = 300


def load_adaptation(trained: TrainedModel) -> FrameAdaptation | None:
    path = trained.step.folder / ADAPTATION_FILE
    if not path.exists():
        return None
    adaptation = FrameAdaptation.load(path)
    return replace(adaptation, per_speaker=False) if trained.by_utterance else adaptation


def adapted_to_transcripts(shard: Shard, first_pass: AcousticModel, adaptation: FrameAdaptation) -> Shard:
    return adapt_shard(shard, align_shard(shard, first_pass), adaptation, first_pass)


def _align_adapted(shard: Shard, first_pass: AcousticModel, adaptation: FrameAdaptation, beam: float) -> Alignment:
    return align_shard(adapted_to_transcripts(shard, first_pass, adaptation), adaptation.model, beam)


def align_adapted(data: TrainingSet, aligner: TrainedModel, beam: float) -> AlignedSet:
    """Like `align`, for a model that adapts its frames."""

    def make(folder: Path) -> None:
        system = {"first_pass": aligner.load(), "adaptation": load_adaptation(aligner)}
        write_alignments(folder, data, _align_adapted, beam=beam, **system)

    return AlignedSet(data, aligner, data.space.step(f"alignment-{aligner.name}", [data.key, aligner.key, beam], make))


def adaptively_trained(
    data: TrainingSet, start: TrainedModel, train: TrainConfig, config: FmllrConfig, tree: TreeShape | None
) -> TrainedModel:
    """A speaker-adaptive model with its first-pass model. If it has tied states, their `tree` is grown again."""
    name, grow = f"{start.name}-sat", partial(tree.build, data=data) if tree else None

    def make(folder: Path) -> list[float]:
        data.space.announce(f"Training {start.name} adaptively")
        trained = train_adaptively(start.load(), data.shards(), train, config, data.space.jobs, data.seed, grow)
        trained.first_pass.save(folder / MODEL_FILE)
        trained.adaptation.save(folder / ADAPTATION_FILE)
        save_arrays(folder / _TRANSFORMS_FILE, FORMAT_VERSION, {"matrices": trained.matrices})
        return start.step.value

    return TrainedModel(name, data.space.step(name, [start.key, train, config, tree], make))


def shards_as_trained(data: TrainingSet, trained: TrainedModel) -> list[Shard]:
    """The training shards as a model saw them: adapted, if it was trained adaptively."""
    path = trained.step.folder / _TRANSFORMS_FILE
    if not path.exists():
        return data.shards()
    ends = np.cumsum([len(shard.speaker_starts) - 1 for shard in data.local_shards()])
    matrices = np.split(load_arrays(path, FORMAT_VERSION)["matrices"], ends[:-1])
    return data.space.jobs.keep(with_transforms, data.shards(), matrices)


def with_fmllr(data: TrainingSet, start: TrainedModel, config: FmllrConfig, per_speaker: bool) -> TrainedModel:
    """A model that adapts its frames, with a basis from the transforms of its training speakers."""
    name = f"{start.name}-{'fmllr' if per_speaker else 'basis-fmllr'}"

    def make(folder: Path) -> list[float]:
        model, shards, jobs = start.load(), data.shards(), data.space.jobs
        plain = FrameAdaptation(model, FmllrPrior.plain(model), config.for_training(), per_speaker=True)
        adapted = jobs.keep(adapt_shard, shards, jobs.keep(align_shard, shards, model=model), adaptation=plain)
        prior = learn_prior(matrices_of(adapted, jobs), plain.prior, config)
        model.save(folder / MODEL_FILE)
        FrameAdaptation(model, prior, config, per_speaker).save(folder / ADAPTATION_FILE)
        return start.step.value

    return TrainedModel(name, data.space.step(name, [start.key, config, per_speaker], make))


def with_vtln(
    data: TrainingSet, start: TrainedModel, sources: Sequence[AudioSource], mfcc: MfccConfig, config: FmllrConfig
) -> TrainedModel:
    """A model that picks a vocal-tract warp for each utterance. `sources` are its training audio."""
    name = f"{start.name}-vtln"

    def make(folder: Path) -> list[float]:
        model = start.load()
        stats = [ClassStats(1, 2 * model.pipeline.dim) for _ in _WARPS]
        for source in sources[:: 1 + len(sources) // _WARP_UTTERANCES]:
            samples = read_audio(source, mfcc.sample_rate, data.vocabulary.corpus.audio)
            plain, *warped = map(model.pipeline.apply, compute_warped_mfccs(samples, mfcc, [1.0, *_WARPS]))
            for each, frames in zip(stats, warped, strict=True):
                each.add(np.hstack([plain, frames]), np.zeros(len(plain), int))
        warps = np.array([estimate_warp(each) for each in stats])
        model.save(folder / MODEL_FILE)
        FrameAdaptation(model, FmllrPrior.plain(model), config, False, warps).save(folder / ADAPTATION_FILE)
        return start.step.value

    return TrainedModel(name, data.space.step(name, [start.key, config], make))
