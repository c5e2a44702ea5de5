"""MLLR of means and variances (Gales and Woodland 1996), estimated so that it carries over to words not enrolled.

The mean of a speaker's frames in Gaussian m, less the model's mean, is taken to be

    W e_m + o_m + u_m + noise / sqrt(count_m)

W is the transform and e_m the regressors of the mean. The offsets o are a Gaussian process over the means, a form of
vector field smoothing: the Gaussians that compete with an enrolled one move with it, so enrolled words do not attract
the others. u_m belongs to the words in which the Gaussian was seen. It is not applied, and it bounds what repeats can
teach. W and o are posterior means under priors that widen with the share of phone states that the enrolment covers.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, structs

from asrkit.adapt.regression import RegressionTree
from asrkit.config import Config
from asrkit.gmm.mixtures import Gmm
from asrkit.gmm.stats import Assignment, GmmStats, accumulate, split_moments
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import Shard
from asrkit.tree.tree import STATES, Tree

# Variances are relative to that of a frame about its Gaussian's mean.
_BIAS_VARIANCE = 0.05
_CONTEXT_VARIANCE = 0.1  # Of u.
_MIN_COUNT = 0.5  # Gaussians with less say next to nothing, and are left out for speed.
_HALF_COVERED_FRAMES = 1  # A state with this many frames counts as half covered.
_MIN_COVERAGE = 0.25  # One word covers less, and what it teaches harms other words as often as it helps.
_FULL_COVERAGE = 0.7
_REPEAT_DIVISOR = 80  # Among 9 different transcripts each counts about once, and among 20 up to five times.
_STATE_SATURATION = 30  # The most frames that one pdf counts for in a class's variance scale.
_VARIANCE_PRIOR_COUNT = 30  # Of a Gaussian's own variance scale.
_MAX_OWN_SHARE = 0.6  # Of that scale. The rest is its class's, so that no variance collapses.


class MllrConfig(Config, frozen=True):
    """Model-space MLLR."""

    enrolment_words: Annotated[
        tuple[Annotated[int, Meta(ge=1)], ...], Meta(description="Each N gives a system mllr-N.")
    ] = (20, 40, 60, 100, 200)
    depth: Annotated[int, Meta(ge=0, le=8, description="Levels of the regression tree below its root.")] = 1
    min_frames: Annotated[
        float, Meta(ge=0, description="A class with less, discounted for phones not enrolled, takes its parent's.")
    ] = 300
    prior_frames: Annotated[
        float, Meta(gt=0, description="Prior count that draws a transform to its parent's, or to the identity.")
    ] = 250
    offset_variance: Annotated[
        float, Meta(ge=0, le=100, description="Prior variance of each mean's own offset; 0 gives plain MLLR.")
    ] = 0.15
    variances: Annotated[bool, Meta(description="Also scale the variances.")] = True
    passes: Annotated[int, Meta(ge=1, description="Rounds of aligning and estimating.")] = 2

    def unsupervised(self) -> "MllrConfig":
        """These settings for adapting to hypotheses, whose errors the Gaussians' own offsets would learn."""
        return structs.replace(self, offset_variance=0)


class MllrTransform(NamedTuple):
    """One speaker's transforms, of which number 0 is the global one, and what each Gaussian adds to its own."""

    matrices: np.ndarray  # (transforms, dim, dim + 1), with the bias last
    classes: np.ndarray  # (gaussians,) which transform each takes
    offsets: np.ndarray  # (gaussians, dim), of means, in standard deviations
    scales: np.ndarray  # (gaussians, dim), of variances

    @classmethod
    def identity(cls, gmm: Gmm) -> "MllrTransform":
        classes, zeros = np.zeros(gmm.n_gaussians, np.int16), np.zeros(gmm.means.shape, np.float16)
        return cls(np.eye(gmm.dim, gmm.dim + 1)[None], classes, zeros, zeros + 1)

    def apply(self, model: AcousticModel) -> AcousticModel:
        gmm = model.gmm
        means = self.offsets * np.sqrt(gmm.variances)
        for index, matrix in enumerate(self.matrices):
            own = self.classes == index
            means[own] += gmm.means[own] @ matrix[:, :-1].T + matrix[:, -1]
        return replace(model, gmm=Gmm(gmm.starts, gmm.weights, means, gmm.variances * self.scales))


def adapt_to_speaker(
    shards: Sequence[Shard],
    model: AcousticModel,
    config: MllrConfig = MllrConfig(),
    alignments: Sequence[Alignment] | None = None,
) -> MllrTransform:
    """Adapt any model to one speaker's transcribed shards, or to given alignments of them."""
    trees, weights, adapted = _regression_trees(model, config.depth), _frame_weights(shards), model
    for _ in range(config.passes):
        aligned = alignments or [align_shard(shard, adapted) for shard in shards]
        assignments = [
            Assignment.of(alignment.pdfs(shard, model.tree), model.tree.n_pdfs, weights=own)
            for shard, alignment, own in zip(shards, aligned, weights, strict=True)
        ]
        parts = []
        for stream, tree in zip(_streams(adapted), trees, strict=True):
            stats = GmmStats(np.zeros((stream.gmm.n_gaussians, 2 * stream.gmm.dim + 1)))
            for shard, assignment in zip(shards, assignments, strict=True):
                stats += accumulate(stream.gmm, shard.frames(stream.pipeline), assignment)
            coverage = state_coverage(stream.gmm.sum_by_pdf(stats.counts), model.tree)
            parts.append(estimate_mllr(stats, tree, coverage, config))
        transform = _joined(parts, model.gmm.dim)
        adapted = transform.apply(model)
    return transform


def _frame_weights(shards: Sequence[Shard]) -> list[np.ndarray]:
    """Repeats of a transcript share a total weight, which grows with the number of different transcripts."""
    repeats = Counter(clip.words for shard in shards for clip in shard.clips if clip.words)
    allowed = max(1, len(repeats) ** 2 / _REPEAT_DIVISOR)
    return [
        np.repeat([allowed / max(repeats[clip.words], allowed) for clip in shard.clips], np.diff(shard.bounds))
        for shard in shards
    ]


def state_coverage(pdf_counts: np.ndarray, tree: Tree) -> float:
    """The share, from 0 to 1, of the phones' states that have frames. Silence and contexts do not count."""
    counts = np.bincount(tree.pdf_states(), pdf_counts)[STATES:]
    return float(np.sum(counts / (counts + _HALF_COVERED_FRAMES)) / max(len(counts), 1))


def _prior_scale(coverage: float) -> float:
    """What multiplies every prior variance. Below the least coverage, nothing moves."""
    return float(np.interp(coverage, (_MIN_COVERAGE, _FULL_COVERAGE), (_MIN_COVERAGE, 1), left=0)) ** 2


def estimate_mllr(stats: GmmStats, tree: RegressionTree, coverage: float, config: MllrConfig) -> MllrTransform:
    """The transform of the tree's unadapted Gaussians. A class's matrix is its parent's plus a change of its own."""
    gmm, prior_scale = tree.gmm, _prior_scale(coverage)
    evidence = [prior_scale * stats.counts[own].sum() for own in tree.members]
    nodes = [node for node, frames in enumerate(evidence) if node == 0 or frames >= config.min_frames]
    deviations = np.sqrt(prior_scale * np.append([1 / config.prior_frames] * (len(tree.whitener) - 1), _BIAS_VARIANCE))
    by_class = np.zeros((gmm.n_gaussians, len(nodes), len(deviations)), np.float32)
    for index, node in enumerate(nodes):
        by_class[tree.members[node], index] = tree.regressors[tree.members[node]] * deviations
    design = by_class.reshape(gmm.n_gaussians, -1)
    weights, offsets = _posterior_means(stats, tree, design, prior_scale * config.offset_variance)

    matrices, classes = {-1: np.eye(gmm.dim, gmm.dim + 1)}, np.zeros(gmm.n_gaussians, np.int16)
    for index, (node, change) in enumerate(zip(nodes, np.split(weights, len(nodes)), strict=True)):
        matrices[node] = matrices[tree.parents[node]] + (change.T * deviations) @ tree.whitener
        classes[tree.members[node]] = index
    means, scales = gmm.means + design @ weights, np.ones_like(offsets)
    if config.variances and prior_scale:
        members = [tree.members[node] for node in nodes]
        scales = _class_scales(stats, gmm, means, members, config.prior_frames / prior_scale)
        if config.offset_variance:
            surplus = _misfits(stats.moments, gmm, means + offsets) - stats.counts[:, None] * scales
            scales += _MAX_OWN_SHARE * prior_scale * surplus / (stats.counts[:, None] + _VARIANCE_PRIOR_COUNT)
    return MllrTransform(
        np.array([matrices[node] for node in nodes]),
        classes,
        _half_precision(offsets / np.sqrt(gmm.variances)),
        _half_precision(scales),
    )


def _half_precision(values: np.ndarray) -> np.ndarray:
    """A recipe stores these for every Gaussian of every speaker, and three digits are enough."""
    largest = np.finfo(np.float16).max
    return np.clip(values, -largest, largest).astype(np.float16)


def _posterior_means(
    stats: GmmStats, tree: RegressionTree, design: np.ndarray, offset_variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Generalised least squares for weights with a standard normal prior, then the offsets from what is left.

    Returns the weights, (columns of `design`, dim), and the offsets, (gaussians, dim).
    """
    sums, _, counts = split_moments(stats.moments)
    width = design.shape[1]
    columns = np.hstack([design, sums / np.maximum(counts, _MIN_COUNT) - tree.gmm.means], dtype=np.float32)
    normal, solved = np.eye(width, columns.shape[1]), []
    for members, correlations in tree.neighbourhoods:
        seen = np.flatnonzero(stats.counts[members] > _MIN_COUNT)
        if not len(seen):
            continue
        covariances = np.float32(offset_variance) * correlations[seen]
        system, own = covariances.take(seen, axis=1), columns[members[seen]]
        system[np.diag_indices_from(system)] += _CONTEXT_VARIANCE + 1 / stats.counts[members[seen]]
        solution = np.linalg.solve(system, own)
        normal += own[:, :width].T @ solution
        solved.append((members, covariances, solution))
    weights, offsets = np.linalg.solve(normal[:, :width], normal[:, width:]), np.zeros_like(sums)
    for members, covariances, solution in solved:
        offsets[members] = covariances.T @ (solution[:, width:] - solution[:, :width] @ weights).astype(np.float32)
    return weights, offsets


def _misfits(moments: np.ndarray, gmm: Gmm, means: np.ndarray) -> np.ndarray:
    """The sums of each Gaussian's frames' squared distances from `means`, in its variances."""
    sums, squares, counts = split_moments(moments)
    return np.maximum(squares - 2 * sums * means + counts * means**2, 0) / gmm.variances


def _class_scales(
    stats: GmmStats, gmm: Gmm, means: np.ndarray, classes: Sequence[np.ndarray], prior_count: float
) -> np.ndarray:
    """Each Gaussian's scales of variances: those of its last class, drawn toward those of the class before."""
    shares = 1 / (1 + gmm.sum_by_pdf(stats.counts) / _STATE_SATURATION)
    moments = stats.moments * shares[gmm.pdf_of, None]
    misfits, scales = _misfits(moments, gmm, means), np.ones_like(means)
    for own in classes:
        scales[own] = (misfits[own].sum(axis=0) + prior_count * scales[own[0]]) / (moments[own, -1].sum() + prior_count)
    return scales


@lru_cache(maxsize=1)
def _regression_trees(model: AcousticModel, depth: int) -> list[RegressionTree]:
    """One for each stream. Speaker after speaker is adapted from the same model, so the last are kept."""
    return [RegressionTree.build(stream.gmm, depth) for stream in _streams(model)]


def _streams(model: AcousticModel) -> list[AcousticModel]:
    """The models that `combine` joined, or else the model itself."""
    if not model.streams:
        return [model]
    gmm, n_pdfs, row, streams = model.gmm, model.tree.n_pdfs, 0, []
    for index, width in enumerate(model.streams):
        starts = gmm.starts[index * n_pdfs : (index + 1) * n_pdfs + 1]
        own = slice(starts[0], starts[-1])
        part = Gmm(starts - starts[0], gmm.weights[own], gmm.means[own, :width], gmm.variances[own, :width])
        pipeline = replace(model.pipeline, matrix=model.pipeline.matrix[row : row + width])
        streams.append(replace(model, pipeline=pipeline, gmm=part, streams=()))
        row += width
    return streams


def _joined(parts: list[MllrTransform], dim: int) -> MllrTransform:
    """The streams' transforms as one, which leaves each stream's padding alone."""
    padded, first_class = [], 0
    for matrices, classes, offsets, scales in parts:
        missing = dim - scales.shape[1]
        columns = (0, 0), (0, missing)
        matrices = np.pad(np.insert(matrices, np.full(missing, -1), 0, axis=2), (*columns, (0, 0)))
        scales = np.pad(scales, columns, constant_values=1)
        padded.append((matrices, classes + first_class, np.pad(offsets, columns), scales))
        first_class += len(matrices)
    return MllrTransform._make(map(np.concatenate, zip(*padded, strict=True)))
