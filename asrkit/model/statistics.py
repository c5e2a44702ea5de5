"""Statistics of aligned shards, for trees and for transforms."""

import numpy as np

from asrkit.features.pipeline import FeaturePipeline
from asrkit.hmm.alignment import neighbours
from asrkit.hmm.durations import DurationStats
from asrkit.model.align import Alignment
from asrkit.model.shards import Shard
from asrkit.transforms.stats import ClassStats, PooledStats
from asrkit.tree.build import TreeStats
from asrkit.tree.tree import Tree


def tree_stats(shard: Shard, alignment: Alignment, pipeline: FeaturePipeline) -> TreeStats:
    """Moments of each state in each context."""
    left, right = neighbours(alignment.labels, shard.bounds)
    return TreeStats.of(shard.frames(pipeline), left, alignment.labels, right)


def duration_stats(shard: Shard, alignment: Alignment, tree: Tree) -> DurationStats:
    """Moments of each phone's log duration."""
    return DurationStats.of(alignment.labels, alignment.pdfs(shard, tree), shard.bounds, tree)


def class_stats(
    shard: Shard, alignment: Alignment, pipeline: FeaturePipeline, tree: Tree, silence: bool = False
) -> ClassStats:
    """Full covariances with a tree's pdfs as classes."""
    stats = ClassStats(tree.n_pdfs, pipeline.dim)
    stats.add(shard.frames(pipeline), alignment.pdfs(shard, tree, silence=silence))
    return stats


def pooled_stats(
    shard: Shard, alignment: Alignment, pipeline: FeaturePipeline, tree: Tree, silence: bool = False
) -> PooledStats:
    """The same classes with one covariance."""
    return PooledStats.of(shard.frames(pipeline), alignment.pdfs(shard, tree, silence=silence), tree.n_pdfs)


def environment_stats(
    shard: Shard,
    alignment: Alignment,
    pipeline: FeaturePipeline,
    tree: Tree,
    environment_of: dict[str, int],
    silence: bool = False,
) -> ClassStats:
    """The same frames as `class_stats`, in the class that `environment_of` gives their speaker."""
    stats = ClassStats(max(environment_of.values()) + 1, pipeline.dim)
    labels = np.repeat([environment_of[clip.speaker] for clip in shard.clips], np.diff(shard.bounds))
    stats.add(shard.frames(pipeline), np.where(alignment.pdfs(shard, tree, silence=silence) < 0, -1, labels))
    return stats


def labelled_frames(
    shard: Shard,
    alignment: Alignment,
    pipeline: FeaturePipeline,
    tree: Tree,
    step: int,
    speakers: dict[str, int],
    silence: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every `step`th frame with its pdf and its speaker's number, for methods whose statistics do not add up."""
    pdfs = alignment.pdfs(shard, tree, silence=silence)
    rows = np.flatnonzero(pdfs >= 0)[::step]
    owners = np.repeat([speakers[clip.speaker] for clip in shard.clips], np.diff(shard.bounds))
    return shard.frames(pipeline)[rows], pdfs[rows], owners[rows]
