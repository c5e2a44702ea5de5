"""MLLR of means and variances over a regression tree (Gales and Woodland 1996).

Each class of Gaussians also counts some imaginary frames that its parent's transform explains perfectly, and the root's
parent is the identity. Little data therefore leaves the model nearly as it was, and no solve is singular.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from asrkit.config import Config
from asrkit.gmm.mixtures import Gmm
from asrkit.gmm.stats import GmmStats, accumulate, split_moments
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import Shard
from asrkit.transforms.blocks import triangle_places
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
    """Classes of a model's Gaussians. Class 0 has them all, and a parent comes before its children."""

    gmm: Gmm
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
        return cls(gmm, members, parents)

    @cached_property
    def extended(self) -> np.ndarray:
        """The means, with a 1 appended."""
        return np.column_stack([self.gmm.means, np.ones(self.gmm.n_gaussians)])

    @cached_property
    def whitener(self) -> np.ndarray:
        """Whitening lets the large products be float32, and keeps the ridge of `_solve_rows` scale-free."""
        moments = self.extended.T @ self.extended / len(self.extended)
        return np.linalg.inv(np.linalg.cholesky(moments + 1e-8 * np.diag(moments.diagonal() + 1e-12)))

    @cached_property
    def _leaf_products(self) -> dict[int, np.ndarray]:
        white = (self.whitener @ self.extended.T).astype(np.float32)
        rows, columns = np.triu_indices(len(white))
        leaves = {node: white[:, own] for node, own in enumerate(self.members) if node not in self.parents}
        return {node: (own[rows] * own[columns]).T for node, own in leaves.items()}

    def normal_matrices(self, counts: np.ndarray) -> np.ndarray:
        """For each class and dimension i, the upper triangle of sum_m count_m / variance_mi e_m e_m', e being white."""
        weights, size = (counts[:, None] / self.gmm.variances).astype(np.float32), self.gmm.dim + 1
        sums = np.zeros((len(self.members), self.gmm.dim, size * (size + 1) // 2), np.float32)
        for node, products in self._leaf_products.items():
            np.matmul(weights[self.members[node]].T, products, out=sums[node])
        for node in range(len(sums) - 1, 0, -1):
            sums[self.parents[node]] += sums[node]
        return sums

    @cached_property
    def prior_matrices(self) -> np.ndarray:
        """The same for one imaginary frame in each class."""
        masses = np.array([self.gmm.weights[own].sum() for own in self.members], np.float32)
        return self.normal_matrices(self.gmm.weights) / masses[:, None, None]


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


def _solve_rows(triangles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Solve one symmetric system for each row. A ridge serves classes of too few Gaussians to fix a transform."""
    normal = triangles.astype(np.float64).take(triangle_places(targets.shape[1]), axis=1)
    diagonal = np.einsum("ijj->ij", normal)
    diagonal += 1e-5 * diagonal.mean(axis=1, keepdims=True)
    return np.linalg.solve(normal, targets[:, :, None])[:, :, 0]


def estimate_mllr(stats: GmmStats, tree: RegressionTree, config: MllrConfig) -> MllrTransform:
    """Transforms of the tree's unadapted Gaussians."""
    gmm, normals = tree.gmm, tree.normal_matrices(stats.counts)
    found = {-1: (np.eye(gmm.dim, gmm.dim + 1), np.ones(gmm.dim))}
    classes = np.zeros(gmm.n_gaussians, np.int16)
    for node, (own, parent) in enumerate(zip(tree.members, tree.parents, strict=True)):
        if node and (parent not in found or stats.counts[own].sum() < config.min_frames):
            continue
        heard = own[stats.counts[own] > 0]
        sums, squares, counts = split_moments(stats.moments[heard])
        (matrix, scale), inputs, variances = found[parent], tree.extended[heard], gmm.variances[heard]
        pulls = ((sums - counts * (inputs @ matrix.T)) / variances).T @ inputs
        triangles = normals[node] + config.prior_frames * tree.prior_matrices[node]
        matrix = matrix + _solve_rows(triangles, pulls @ tree.whitener.T) @ tree.whitener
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
        transform = estimate_mllr(stats, tree, config)
        adapted = transform.apply(model)
    return transform, round(stats.counts.sum())


def adapt_to_speaker(
    shards: list[Shard],
    model: AcousticModel,
    config: MllrConfig = MllrConfig(),
    alignments: list[Alignment] | None = None,
) -> MllrTransform:
    """Adapt any model to one speaker's transcribed shards, or to given alignments of them."""
    if not model.streams:
        return adapt_speaker(shards, model, RegressionTree.build(model.gmm, config.depth), config, alignments)[0]
    alignments = alignments or [align_shard(shard, model) for shard in shards]
    parts = [adapt_to_speaker(shards, stream, config, alignments) for stream in _streams(model)]
    return _joined(parts, model.gmm.dim)


def _streams(model: AcousticModel) -> list[AcousticModel]:
    """The models that `combine` joined."""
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
    matrices: list[np.ndarray] = []
    scales, classes = [], []
    for part in parts:
        padding = dim - part.scales.shape[1]
        classes.append(part.classes + len(matrices))
        for matrix, scale in zip(part.matrices, part.scales, strict=True):
            matrices.append(np.pad(np.insert(matrix, [-1] * padding, 0, axis=1), ((0, padding), (0, 0))))
            scales.append(np.pad(scale, (0, padding), constant_values=1))
    return MllrTransform(np.array(matrices), np.array(scales), np.concatenate(classes))
