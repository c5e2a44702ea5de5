"""Speaker-adaptive training: models of frames that fMLLR has freed of their speaker."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior
from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.jobs import Jobs
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard, Transforms
from asrkit.model.train import TrainConfig, Training, train

_MAX_BASIS_SPEAKERS = 2000


def _matrices(shard: Shard) -> np.ndarray | None:
    return shard.transforms.matrices if shard.transforms else None


def matrices_of(adapted: Sequence[Shard], jobs: Jobs) -> np.ndarray:
    """The transforms of adapted shards, in order."""
    return np.concatenate(list(jobs.map(_matrices, adapted)))


def learn_prior(matrices: np.ndarray, prior: FmllrPrior, config: FmllrConfig) -> FmllrPrior:
    """The prior whose basis is the main directions of training speakers' transforms."""
    return prior.with_basis(matrices[:: 1 + len(matrices) // _MAX_BASIS_SPEAKERS], config.basis_size)


def train_adaptively(
    model: AcousticModel,
    shards: Sequence[Shard],
    train_config: TrainConfig,
    config: FmllrConfig,
    jobs: Jobs,
    seed: int = 0,
) -> tuple[FrameAdaptation, np.ndarray]:
    """Alternate between each speaker's transform and the model. Also returns the transforms.

    The speaker-independent model that this starts from serves for a first pass: their Gaussians still correspond.
    """
    prior, brief = FmllrPrior.plain(model), structs.replace(config, updates=1)
    # Asking for one Gaussian a state splits none.
    schedule = structs.replace(train_config, passes=1, updates=2, mixtures=1, silence_mixtures=0)
    alignments = jobs.keep(align_shard, shards, model=model, beam=train_config.beam)
    for _ in range(config.training_rounds):
        shards = jobs.keep(adapt_shard, shards, alignments, adaptation=FrameAdaptation(model, prior, brief, True))
        model = train(Training(model), shards, alignments, schedule, jobs, seed).model
    matrices = matrices_of(shards, jobs)
    return FrameAdaptation(model, learn_prior(matrices, prior, config), config, True), matrices


def with_transforms(shard: Shard, matrices: np.ndarray) -> Shard:
    """The shard with a known transform for each of its speakers."""
    return replace(shard, transforms=Transforms(shard.bounds[shard.speaker_starts], matrices))
