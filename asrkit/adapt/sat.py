"""Speaker-adaptive training: models of frames that fMLLR has freed of their speaker."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as changed

from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior
from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.gmm.stats import GmmStats, accumulate
from asrkit.gmm.update import estimate_gmm
from asrkit.jobs import Jobs
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import Shard
from asrkit.model.train import TrainConfig, Training, total, train

_MAX_BASIS_SPEAKERS = 2000


class AdaptiveTraining(NamedTuple):
    """The first-pass model has the same Gaussians as the adapted one, fitted to unadapted frames."""

    first_pass: AcousticModel
    adaptation: FrameAdaptation
    shards: list[Shard]  # the training data, adapted


def _matrices(shard: Shard) -> np.ndarray | None:
    return shard.transforms.matrices if shard.transforms else None


def _unadapted_stats(adapted: Shard, alignment: Alignment, model: AcousticModel) -> GmmStats:
    plain = replace(adapted, transforms=None).frames(model.pipeline)
    return accumulate(model.gmm, adapted.frames(model.pipeline), alignment.assignment(adapted, model.tree), plain)


def learn_prior(adapted: Sequence[Shard], prior: FmllrPrior, config: FmllrConfig, jobs: Jobs) -> FmllrPrior:
    """The prior whose basis is the main directions of these shards' transforms."""
    matrices = np.concatenate(list(jobs.map(_matrices, adapted)))
    return prior.with_basis(matrices[:: 1 + len(matrices) // _MAX_BASIS_SPEAKERS], config.basis_size)


def train_adaptively(
    model: AcousticModel,
    shards: Sequence[Shard],
    train_config: TrainConfig,
    config: FmllrConfig,
    jobs: Jobs,
    seed: int = 0,
) -> AdaptiveTraining:
    """Alternate between each speaker's transform and the model, starting from a speaker-independent one."""
    prior = FmllrPrior.plain(model)
    for _ in range(config.training_rounds):
        alignments = jobs.keep(align_shard, shards, model=model)
        shards = jobs.keep(adapt_shard, shards, alignments, adaptation=FrameAdaptation(model, prior, config, True))
        model = train(Training(model), shards, alignments, changed(train_config, passes=1), jobs, seed).model
    stats = total(_unadapted_stats, jobs, shards, alignments, model=model)
    gmm = estimate_gmm(model.gmm, stats, train_config.variance_floor, train_config.variance_prior)
    adaptation = FrameAdaptation(model, learn_prior(shards, prior, config, jobs), config, True)
    return AdaptiveTraining(replace(model, gmm=gmm), adaptation, list(shards))
