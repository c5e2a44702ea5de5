"""LDA, MLLT, HLDA and Manifold HLDA (Kubo, Ogawa and Kobayashi, 2006) from class statistics."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from asrkit.errors import AsrkitError
from asrkit.transforms import blocks
from asrkit.transforms.blocks import Block
from asrkit.transforms.hlda_config import MAX_NARROW_DIM, HldaConfig
from asrkit.transforms.lbfgs import Optimum
from asrkit.transforms.smoothness import smooth_scatter
from asrkit.transforms.stats import ClassStats, PooledStats

# A direction with less than this share of the largest variance, after standardising, is rounding error.
_RANK_TOLERANCE = 1e-10
# No Gaussian has less than this share of the total variance in any direction, which keeps the objective bounded.
_VARIANCE_FLOOR = 1e-7
_MAX_SINGLE_GAIN = 1e3  # How much a row may magnify the rounding errors of single precision.


@dataclass(frozen=True)
class Estimate:
    """A transform y = Ax of n-dimensional frames.

    `matrix` holds the useful rows and `environment` the environment rows. `full` (n x n) is those two and then the
    rest. `objective` is the log-likelihood per frame, at the start and after each iteration. `converged` is false
    if `HldaConfig.iterations` stopped the search.
    """

    matrix: np.ndarray
    environment: np.ndarray
    full: np.ndarray
    objective: list[float]
    converged: bool


def whitening(stats: ClassStats | PooledStats) -> np.ndarray:
    """Rows (rank x n) that make the total covariance the identity, leaving out constant or dependent directions."""
    if not stats.counts.sum() > 0:
        raise AsrkitError("No frames were counted, so no transform can be estimated. Check the labels and weights.")
    total = stats.within_covariance() + stats.between_covariance()
    if not np.isfinite(total).all():
        raise AsrkitError("The statistics hold NaN or infinity. Mend the features and accumulate them again.")
    deviations = np.sqrt(np.abs(total.diagonal()))
    varies = deviations > 1e-13 * np.abs(stats.means).max(axis=0)
    scale = varies / np.where(varies, deviations, 1)
    values, vectors = np.linalg.eigh(total * scale * scale[:, None])
    kept = values > _RANK_TOLERANCE * values[-1]
    return (vectors[:, kept] / np.sqrt(values[kept])).T * scale


class _WhitenedSpace:
    """Coordinates in which the total covariance is the identity and the pooled one diagonal, and the way back."""

    def __init__(self, classes: ClassStats | PooledStats, n_rows: int, config: HldaConfig, splice_frames: int) -> None:
        self.basis = whitening(classes)
        if n_rows > len(self.basis):
            raise AsrkitError(
                f"The transform needs {n_rows} dimensions, but the {classes.counts.sum():.0f} frames vary in only "
                f"{len(self.basis)} of their {classes.dim}. Ask for fewer, add frames, or remove constant and "
                "repeated features."
            )
        self.within = classes.within_covariance()
        self.total = self.within + classes.between_covariance()
        self.noise = _roughness_noise(self.within, config, splice_frames)
        root = np.linalg.cholesky(self.basis @ (self.total + self.noise) @ self.basis.T)
        self.basis = np.linalg.solve(root, self.basis)
        self.basis = blocks.principal_axes(self.basis @ (self.within + self.noise) @ self.basis.T) @ self.basis
        # The Jacobian of these coordinates and the Gaussians' constant turn an objective into a log-likelihood.
        jacobian = np.log(np.abs(np.linalg.qr(self.basis.T).R.diagonal())).sum()
        self.offset = float(jacobian - len(self.basis) / 2 * np.log(2 * np.pi * np.e))
        self.config = config
        # Single precision doubles the speed where that counts, and needs a floor above its rounding error.
        self.dtype = np.float32 if len(self.basis) > MAX_NARROW_DIM else np.float64
        self.floor = max(_VARIANCE_FLOOR, 1000 * float(np.finfo(self.dtype).eps))

    def identity(self, n_rows: int) -> np.ndarray:
        """The rows that pick out the first input dimensions."""
        rows = (self.total + self.noise)[:n_rows] @ self.basis.T
        if len(self.basis) < len(self.total) and np.linalg.matrix_rank(rows, rtol=_RANK_TOLERANCE**0.5) < n_rows:
            raise AsrkitError(
                f"The first {n_rows} features include constant or dependent ones, so the search cannot start from "
                "the identity. Remove them, or use the start 'ranked'."
            )
        return rows

    def enter(self, covariances: np.ndarray) -> np.ndarray:
        """Covariances of frames in these coordinates, with the smoothness penalty and the floor."""
        return self.basis @ (covariances + self.noise) @ self.basis.T + self.floor * np.eye(len(self.basis))

    def block(self, stats: ClassStats, size: int) -> Block:
        """The Gaussians of the classes that have frames, each shrunk toward the pooled covariance."""
        present = np.flatnonzero(stats.counts)
        counts = stats.counts[present]
        pooled, added = self.enter(stats.within_covariance()), self.enter(np.zeros_like(self.noise))
        own = (1 - self.config.smoothing) * counts / (counts + self.config.shrinkage)
        covariances = np.empty((len(present), len(self.basis), len(self.basis)), self.dtype)
        basis, pooled, added = (array.astype(self.dtype) for array in (self.basis, pooled, added))
        # Rows along which the frames barely vary need double precision.
        gains = np.square(self.basis) @ self.total.diagonal()
        fragile = np.flatnonzero(gains > _MAX_SINGLE_GAIN) if self.dtype == np.float32 else np.arange(0)
        for covariance, label, count, share in zip(covariances, present, counts, own.tolist(), strict=True):
            np.matmul(basis @ stats.scatter[label].astype(self.dtype, copy=False), basis.T, out=covariance)
            if len(fragile):
                covariance[fragile] = self.basis[fragile] @ stats.scatter[label] @ self.basis.T
                covariance[:, fragile] = covariance[fragile].T
            covariance *= share / float(count)
            covariance += (1 - share) * pooled + share * added
        return Block(size, counts / counts.sum(), covariances)

    def variances(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pooled within-class variance, floored, and the total variance along rows that act on frames."""
        total = (rows @ self.total * rows).sum(axis=1)
        return np.maximum((rows @ self.within * rows).sum(axis=1), _VARIANCE_FLOOR * total), total

    def finish(self, rows: np.ndarray, dim: int, history: Sequence[float], converged: bool) -> Estimate:
        """Leave these coordinates. Rows get unit within-class variance, and the useful ones are sorted best first."""
        full = np.vstack([rows, blocks.complement(rows)]) @ self.basis
        within, total = self.variances(full)
        full /= np.sqrt(within)[:, None]
        full[:dim] = full[np.argsort(within[:dim] / total[:dim], kind="stable")]
        full *= np.sign(full[np.arange(len(full)), np.abs(full).argmax(axis=1)])[:, None]
        full = np.vstack([full, blocks.complement(full)])
        return Estimate(full[:dim], full[dim : len(rows)], full, [value + self.offset for value in history], converged)


def _roughness_noise(within: np.ndarray, config: HldaConfig, splice_frames: int) -> np.ndarray:
    """The covariance which, added to S, makes it proportional to (1 - gamma) S + gamma R.

    Adding the same one to every covariance makes rough rows look noisy, without making any class or speaker differ.
    """
    gamma = config.smoothness
    return smooth_scatter(within, gamma, config.smoothness_order, splice_frames) / (1 - gamma) - within


def default_dim(input_dim: int, environment_rows: int = 0) -> int:
    """The paper's proportion of useful rows: 36 of 39, less those given to the environment."""
    return max(1, input_dim * 12 // 13 - environment_rows)


def _check_block(stats: ClassStats | PooledStats, size: int, name: str) -> None:
    if not 1 <= size <= stats.dim:
        raise AsrkitError(f"Cannot keep {size} dimensions for the {name}: choose from 1 to the features' {stats.dim}.")
    if np.count_nonzero(stats.counts) == 1:
        raise AsrkitError(
            f"All {stats.counts.sum():.0f} frames belong to one class of the {name}, so there is nothing to tell "
            "apart. Give frames of at least two."
        )


def estimate_hlda(
    classes: ClassStats,
    dim: int,
    config: HldaConfig,
    environments: Sequence[tuple[ClassStats, int]] = (),
    splice_frames: int = 1,
) -> Estimate:
    """HLDA (equation 2) with `dim` useful rows; with environments, Manifold HLDA (equation 4).

    Each environment is the same frames' statistics by speaker, room or the like, and its number of rows.
    `splice_frames` is how many frames were concatenated, which the smoothness penalty needs.
    Unlike the printed equations, each log-determinant has the weight N_j / 2 that equation 3 implies.
    """
    config = config.checked()
    environments = [(stats, size) for stats, size in environments if size]
    _check_block(classes, dim, "labels")
    for stats, size in environments:
        _check_block(stats, size, "environment")
        if stats.dim != classes.dim or not np.isclose(stats.counts.sum(), classes.counts.sum(), rtol=0.01):
            raise AsrkitError(
                f"The classes have {classes.counts.sum():.0f} frames of dimension {classes.dim}, and an environment "
                f"{stats.counts.sum():.0f} of dimension {stats.dim}. Count the same frames, with the same weights."
            )
    n_rows = dim + sum(size for _, size in environments)
    space = _WhitenedSpace(classes, n_rows, config, splice_frames)
    parts = [space.block(stats, size) for stats, size in [(classes, dim), *environments]]
    start = space.identity(n_rows) if config.start == "identity" else blocks.starting_rows(parts)
    rows, history, converged = blocks.best_rows(start, parts, config.form, config)
    if config.form == "full" and config.mllt:
        spans = zip(blocks.split_rows(rows, parts), parts, strict=True)
        optima = [_diagonalise(span, block, config) for span, block in spans]
        rows = np.vstack([optimum.rows for optimum in optima])
        converged = converged and all(optimum.converged for optimum in optima)
    return space.finish(rows, dim, history, converged)


def _diagonalise(rows: np.ndarray, block: Block, config: HldaConfig) -> Optimum:
    """An MLLT within the rows' span, which is all that the full form fixes."""
    basis = blocks.decorrelate(rows, block)
    inside = Block(block.size, block.weights, basis @ block.covariances @ basis.T)
    optimum = blocks.best_rows(np.eye(block.size), [inside], "diagonal", config)
    return optimum._replace(rows=optimum.rows @ basis)


def estimate_mllt(classes: ClassStats, config: HldaConfig) -> Estimate:
    """The square transform under which diagonal Gaussians fit the classes best, whatever `config.form` is.

    It starts from the identity and keeps each dimension's place and within-class variance, so a model whose means
    are transformed stays usable. The smoothness penalty does not apply.
    """
    config = msgspec.structs.replace(config.checked(), smoothness=0.0)
    space = _WhitenedSpace(classes, classes.dim, config, 1)
    block = space.block(classes, classes.dim)
    rows, history, converged = blocks.best_rows(space.identity(classes.dim), [block], "diagonal", config)
    matrix = rows @ space.basis
    matrix *= np.sqrt(space.variances(np.eye(classes.dim))[0] / space.variances(matrix)[0])[:, None]
    return Estimate(matrix, matrix[:0], matrix, [value + space.offset for value in history], converged)


def estimate_lda(classes: ClassStats | PooledStats, dim: int, config: HldaConfig, splice_frames: int = 1) -> Estimate:
    """The `dim` directions with most between-class variance, with the within-class covariance made the identity.

    With J classes, only the first J - 1 rows separate their means. Under the smoothness penalty, rows still have
    unit variance but may be correlated.
    """
    _check_block(classes, dim, "labels")
    space = _WhitenedSpace(classes, dim, config.checked(), splice_frames)
    values, vectors = np.linalg.eigh(space.enter(space.within))
    return space.finish(vectors.T[:dim], dim, [-float(np.log(values[:dim]).sum()) / 2], converged=True)


def integrated_hlda_dim(manifold_dim: int, environment_rows: int) -> int:
    """The rows of the HLDA that `integrate` stacks on a Manifold HLDA: it also keeps as many as that sets aside.

    This gives the paper's 36 + 33, and 43 + 40 for spliced frames.
    """
    return manifold_dim + environment_rows


def integrate(hlda: Estimate, mhlda: Estimate) -> np.ndarray:
    """The paper's UIE-INTEG: HLDA's useful rows above Manifold HLDA's. Its rank is at most the input dimension."""
    return np.vstack([hlda.matrix, mhlda.matrix])
