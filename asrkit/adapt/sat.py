"""Speaker-adaptive training: models of frames that fMLLR has freed of their speaker."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from asrkit.adapt.fmllr import FmllrConfig, FmllrPrior
from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.hmm.durations import estimate_durations
from asrkit.jobs import Jobs
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard, Transforms
from asrkit.model.statistics import duration_stats, tree_stats
from asrkit.model.train import TrainConfig, Training, train
from asrkit.tree.build import TreeStats
from asrkit.tree.tree import Tree

_MAX_BASIS_SPEAKERS = 2000


def _matrices(shard: Shard) -> np.ndarray | None:
    return shard.transforms.matrices if shard.transforms else None


def matrices_of(adapted: Sequence[Shard], jobs: Jobs) -> np.ndarray:
    """The transforms of adapted shards, in order."""
    return np.concatenate(list(jobs.map(_matrices, adapted)))


def learn_prior(matrices: np.ndarray, prior: FmllrPrior, config: FmllrConfig) -> FmllrPrior:
    """The prior whose basis is the main directions of training speakers' transforms."""
    return prior.with_basis(matrices[:: 1 + len(matrices) // _MAX_BASIS_SPEAKERS], config.basis_size)


class AdaptiveTraining(NamedTuple):
    first_pass: AcousticModel  # for frames as they are, with Gaussians that correspond to the adapted model's
    adaptation: FrameAdaptation
    matrices: np.ndarray  # each training speaker's transform


def train_adaptively(
    start: AcousticModel,
    shards: Sequence[Shard],
    train_config: TrainConfig,
    config: FmllrConfig,
    jobs: Jobs,
    seed: int = 0,
    grow_tree: Callable[[TreeStats], Tree] | None = None,
) -> AdaptiveTraining:
    """Alternate between each speaker's transform and the model.

    With `grow_tree`, a new tree and new mixtures are grown on the adapted frames before the last round.
    """
    model, adapted, prior = start, shards, FmllrPrior.plain(start)
    brief = structs.replace(config.for_training(), updates=1)
    # Asking for one Gaussian a state splits none.
    update = structs.replace(train_config, passes=1, updates=2, mixtures=1, silence_mixtures=0)
    alignments = jobs.keep(align_shard, shards, model=model, beam=train_config.beam)
    for index in range(config.training_rounds):
        adapted = jobs.keep(adapt_shard, adapted, alignments, adaptation=FrameAdaptation(model, prior, brief, True))
        if grow_tree and index == max(config.training_rounds - 2, 0):
            alignments = jobs.keep(align_shard, adapted, model=model, beam=train_config.beam)
            tree = grow_tree(jobs.total(tree_stats, adapted, alignments, pipeline=model.pipeline))
            blank = AcousticModel.untrained(model.phones, model.pipeline, tree)
            model = train(Training(blank), adapted, alignments, train_config, jobs, seed).model
            alignments = jobs.keep(align_shard, adapted, model=model, beam=train_config.beam)
        else:
            model = train(Training(model), adapted, alignments, update, jobs, seed).model
    if grow_tree:
        if start.durations:
            durations = jobs.total(duration_stats, shards, alignments, tree=model.tree)
            model = replace(model, durations=estimate_durations(durations, model.tree))
        start = train(Training(model), shards, alignments, update, jobs, seed).model
    matrices = matrices_of(adapted, jobs)
    return AdaptiveTraining(start, FrameAdaptation(model, learn_prior(matrices, prior, config), config, True), matrices)


def with_transforms(shard: Shard, matrices: np.ndarray) -> Shard:
    """The shard with a known transform for each of its speakers."""
    return replace(shard, transforms=Transforms(shard.bounds[shard.speaker_starts], matrices))
