"""MLLR of means and variances over a regression tree (Gales and Woodland 1996).

Each class of Gaussians also counts some imaginary frames that its parent's transform explains perfectly, and the root's
parent is the identity. Little data therefore leaves the model nearly as it was, and no solve is singular.
"""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from asrkit.config import Config
from asrkit.gmm.mixtures import Gmm
from asrkit.gmm.stats import GmmStats, accumulate, split_moments
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import Shard
from asrkit.tree.tree import STATES


class MllrConfig(Config, frozen=True):
    """Model-space MLLR."""

    enrolment_words: Annotated[
        tuple[Annotated[int, Meta(ge=1)], ...], Meta(description="Each N gives a system mllr-N.")
    ] = (20, 40, 60, 100, 200)
    depth: Annotated[int, Meta(ge=0, le=8, description="Levels of the regression tree below its root.")] = 4
    min_frames: Annotated[float, Meta(ge=0, description="A class with less takes its parent's transform.")] = 300
    prior_frames: Annotated[float, Meta(gt=0, description="Imaginary frames that favour the parent's.")] = 300
    variances: Annotated[bool, Meta(description="Also scale each class's variances.")] = True
    passes: Annotated[int, Meta(ge=1, description="Rounds of aligning and estimating.")] = 2


@dataclass(frozen=True, eq=False)
class RegressionTree:
    """Classes of Gaussians. Class 0 has them all, and a parent comes before its children."""

    members: list[np.ndarray]
    parents: list[int]

    @classmethod
    def build(cls, gmm: Gmm, depth: int) -> "RegressionTree":
        """Part silence from speech, then halve classes by their means while they can fix a transform."""
        points = gmm.means / np.sqrt(gmm.variances.mean(axis=0))
        members, parents, levels = [np.arange(gmm.n_gaussians)], [-1], [0]
        for node, own in enumerate(members):
            if levels[node] == depth or (node and len(own) < 4 * gmm.dim):
                continue
            is_first = _bisect(points[own]) if node else gmm.pdf_of < STATES
            if 0 < is_first.sum() < len(own):
                members += [own[is_first], own[~is_first]]
                parents += [node] * 2
                levels += [levels[node] + 1] * 2
        return cls(members, parents)


def _bisect(points: np.ndarray) -> np.ndarray:
    """Two-means, from a cut across the main axis."""
    points = points - points.mean(axis=0)
    side = points @ np.linalg.eigh(points.T @ points)[1][:, -1] > 0
    for _ in range(5 if 0 < side.sum() < len(side) else 0):
        first, second = points[side].mean(axis=0), points[~side].mean(axis=0)
        side = (points - (first + second) / 2) @ (first - second) > 0
    return side


class MllrTransform(NamedTuple):
    """One speaker's transforms. Number 0 is the global one."""

    matrices: np.ndarray  # (transforms, dim, dim + 1), with the offset last
    scales: np.ndarray  # (transforms, dim), of variances
    classes: np.ndarray  # (gaussians,) which transform each takes

    @classmethod
    def identity(cls, gmm: Gmm) -> "MllrTransform":
        return cls(np.eye(gmm.dim, gmm.dim + 1)[None], np.ones((1, gmm.dim)), np.zeros(gmm.n_gaussians, np.int16))

    def apply(self, model: AcousticModel) -> AcousticModel:
        gmm, means = model.gmm, np.empty_like(model.gmm.means)
        for index, matrix in enumerate(self.matrices):
            own = self.classes == index
            means[own] = gmm.means[own] @ matrix[:, :-1].T + matrix[:, -1]
        return replace(model, gmm=Gmm(gmm.starts, gmm.weights, means, gmm.variances * self.scales[self.classes]))


def _solve_rows(extended: np.ndarray, weights: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    """For each column i, the w that solves (sum_m weights_mi e_m e_m') w = sum_m pulls_mi e_m."""
    size = extended.shape[1]
    # Whitening lets the large product be float32 and keeps the ridge, for classes of few Gaussians, scale-free.
    moments = extended.T @ extended / len(extended)
    whitener = np.linalg.inv(np.linalg.cholesky(moments + 1e-8 * np.diag(moments.diagonal() + 1e-12)))
    white = (extended @ whitener.T).astype(np.float32)
    rows, columns = np.triu_indices(size)
    normal = np.empty((weights.shape[1], size, size))
    products = white.T[rows] * white.T[columns]
    normal[:, rows, columns] = normal[:, columns, rows] = (products @ weights.astype(np.float32)).T
    normal += 1e-5 * weights.sum(axis=0)[:, None, None] * np.eye(size)
    return np.linalg.solve(normal, (pulls.T @ white)[:, :, None])[:, :, 0] @ whitener


def estimate_mllr(gmm: Gmm, stats: GmmStats, tree: RegressionTree, config: MllrConfig) -> MllrTransform:
    """Transforms of the unadapted `gmm`."""
    extended = np.column_stack([gmm.means, np.ones(gmm.n_gaussians)])
    found = {-1: (np.eye(gmm.dim, gmm.dim + 1), np.ones(gmm.dim))}
    classes = np.zeros(gmm.n_gaussians, np.int16)
    for node, (own, parent) in enumerate(zip(tree.members, tree.parents, strict=True)):
        sums, squares, counts = split_moments(stats.moments[own])
        if node and (parent not in found or counts.sum() < config.min_frames):
            continue
        (matrix, scale), inputs, variances = found[parent], extended[own], gmm.variances[own]
        imaginary = config.prior_frames * gmm.weights[own, None] / gmm.weights[own].sum()
        pulls = (sums - counts * (inputs @ matrix.T)) / variances
        matrix = matrix + _solve_rows(inputs, (counts + imaginary) / variances, pulls)
        if config.variances:
            means = inputs @ matrix.T
            misfit = ((squares - 2 * sums * means + counts * means**2) / variances).sum(axis=0)
            scale = (misfit + config.prior_frames * scale) / (counts.sum() + config.prior_frames)
        classes[own] = len(found) - 1
        found[node] = matrix, scale
    matrices, scales = zip(*list(found.values())[1:], strict=True)
    return MllrTransform(np.array(matrices), np.array(scales), classes)


def adapt_speaker(
    shards: list[Shard],
    model: AcousticModel,
    tree: RegressionTree,
    config: MllrConfig,
    alignments: list[Alignment] | None = None,
) -> tuple[MllrTransform, int]:
    """Adapt to one speaker's transcribed shards, or to given alignments of them. Also returns the frames used."""
    adapted = model
    for _ in range(config.passes):
        stats = GmmStats(np.zeros((model.gmm.n_gaussians, 2 * model.gmm.dim + 1)))
        for index, shard in enumerate(shards):
            alignment = alignments[index] if alignments else align_shard(shard, adapted)
            stats += accumulate(adapted.gmm, shard.frames(model.pipeline), alignment.assignment(shard, model.tree))
        transform = estimate_mllr(model.gmm, stats, tree, config)
        adapted = transform.apply(model)
    return transform, round(stats.counts.sum())
