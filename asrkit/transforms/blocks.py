"""Maximise the likelihood of a transform whose rows fall into blocks, each modelled by its own set of Gaussians.

With A_b the rows of block b, W_bj its covariances and w_bj their shares of the frames, the objective per frame is

    log|det A| - 1/2 sum_b sum_j w_bj log|A_b W_bj A_b'| - 1/2 log|A_r T A_r'|

Everything here is in LDA's coordinates, where the total covariance T is the identity and the classes' pooled one is
diagonal. The best remaining rows A_r are then orthonormal and orthogonal to the others, U, so the first and last terms
reduce to 1/2 log|U U'| and only U is sought. The diagonal form keeps just the diagonal of each A_b W_bj A_b'.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from asrkit.transforms.hlda_config import Form, HldaConfig
from asrkit.transforms.lbfgs import Optimum, Preconditioner, maximise

_LEAST_CURVATURE = 0.05  # Relative; it keeps steps short where the objective is flat or curves upward.
_TILT = 1e-3
_CHUNK_VALUES = 1 << 16


def chunks(n_matrices: int, n_values: int) -> Iterator[slice]:
    """Cut a stack of matrices, each of `n_values` values, into pieces that fit the cache."""
    step = max(1, _CHUNK_VALUES // n_values)
    return (slice(start, start + step) for start in range(0, n_matrices, step))


def complement(rows: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span what `rows` do not."""
    return np.linalg.qr(rows.T, mode="complete").Q[:, len(rows) :].T


@dataclass
class Block:
    """`size` rows, along which Gaussian j has the covariance `covariances[j]` and the share `weights[j]` of frames."""

    size: int
    weights: np.ndarray
    covariances: np.ndarray

    @cached_property
    def pooled(self) -> np.ndarray:
        return np.tensordot(self.weights.astype(self.covariances.dtype), self.covariances, 1).astype(np.float64)

    @cached_property
    def _inverse(self) -> tuple["Block", float]:
        """The block of precisions for the other rows, and the mean log-determinant of the covariances."""
        precisions = Block(len(self.pooled) - self.size, self.weights, np.linalg.inv(self.covariances))
        return precisions, self.weights @ _log_determinants(self.covariances)

    def _products(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The weights of a few Gaussians at a time, and their W_j A' (Gaussians x dim x rows)."""
        size, dim = rows.shape
        columns = np.ascontiguousarray(rows.T, self.covariances.dtype)
        for chunk in chunks(len(self.weights), dim * size):
            products = self.covariances[chunk].reshape(-1, dim) @ columns
            yield self.weights[chunk], products.reshape(-1, dim, size)

    def variances(self, rows: np.ndarray) -> np.ndarray:
        """Gaussians x rows."""
        columns = np.ascontiguousarray(rows.T, self.covariances.dtype)
        parts = [np.einsum("jni,ni->ji", products, columns) for _, products in self._products(rows)]
        return np.vstack(parts, dtype=np.float64)

    def diagonal_cost(self, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """1/2 sum_j w_j log|diag(A W_j A')| and its gradient in the rows A."""
        columns = np.ascontiguousarray(rows.T, self.covariances.dtype)
        cost, gradient = 0.0, np.zeros(columns.shape)
        for weights, products in self._products(rows):
            variances = np.einsum("jni,ni->ji", products, columns)
            cost += weights @ np.log(variances, dtype=np.float64).sum(axis=1) / 2
            gradient += np.einsum("jni,ji->ni", products, (weights[:, None] / variances).astype(products.dtype))
        return cost, gradient.T

    def full_cost(self, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """1/2 sum_j w_j log|A W_j A'| and its gradient in the rows A."""
        size, dim = rows.shape
        if 2 * size > dim:
            # log|A W A'| = log|A A'| + log|W| + log|B inv(W) B'| for the complement B, which has fewer rows.
            precisions, log_determinant = self._inverse
            others = complement(rows)
            cost, gradient = precisions.full_cost(others) if len(others) else (0.0, others)
            volume, dual = _log_volume(rows)
            return volume + log_determinant / 2 + cost, dual - dual @ gradient.T @ others
        cost, gradient = 0.0, np.zeros((dim, size))
        for weights, products in self._products(rows):
            projected = (rows.astype(products.dtype) @ products).astype(np.float64, copy=False)
            cost += weights @ _log_determinants(projected) / 2
            inverses = np.linalg.inv(projected) * weights[:, None, None]
            gradient += (products @ inverses.astype(products.dtype, copy=False)).sum(axis=0)
        return cost, gradient.T


def _log_determinants(matrices: np.ndarray) -> np.ndarray:
    return 2 * np.log(np.linalg.cholesky(matrices).diagonal(axis1=1, axis2=2)).sum(axis=1)


def _log_volume(rows: np.ndarray) -> tuple[float, np.ndarray]:
    """1/2 log|U U'| and its gradient, whose rows are dual to those of U."""
    gram = rows @ rows.T
    return np.linalg.slogdet(gram).logabsdet / 2, np.linalg.solve(gram, rows)


def split_rows(rows: np.ndarray, blocks: Sequence[Block]) -> list[np.ndarray]:
    """Each block's rows."""
    return np.split(rows, np.cumsum([block.size for block in blocks])[:-1])


def starting_rows(blocks: Sequence[Block]) -> np.ndarray:
    """Give each block in turn the free directions that tell its Gaussians apart best. The first block chooses last.

    The first block holds the classes and most of the rows: if it chose first, it would take the speaker
    directions too. Directions are ranked by -sum_j w_j log W_j, to second order about the pooled covariance. That
    sees differences in variance, which are all that is left of a speaker after mean removal, and LDA does not.
    """
    dim = len(blocks[0].pooled)
    free, chosen = np.eye(dim), []
    for block in reversed(blocks):
        values, vectors = np.linalg.eigh(block.pooled)
        merit = -(vectors * np.log(values)) @ vectors.T
        pooled = block.pooled.astype(np.float32)  # Enough for a ranking.
        standardiser = np.outer(pooled.diagonal(), pooled.diagonal()) ** -0.5
        for chunk in chunks(len(block.weights), dim**2):
            gaps = np.subtract(block.covariances[chunk], pooled, dtype=np.float32)
            gaps *= standardiser
            # The scale keeps one wild Gaussian from counting for more than the logarithm would allow.
            scale = block.weights[chunk] / (2 + np.abs(gaps).max(axis=(1, 2)))
            gaps = (gaps * np.sqrt(scale, dtype=np.float32)[:, None, None]).reshape(-1, dim)
            merit += gaps.T @ gaps
        ranked = np.linalg.eigh(free @ merit @ free.T).eigenvectors.T[::-1] @ free
        chosen.append(decorrelate(ranked[: block.size], block))
        free = ranked[block.size :]
    return np.vstack(chosen[::-1])


def principal_axes(pooled: np.ndarray, basis: np.ndarray | None = None) -> np.ndarray:
    """Orthonormal rows that nearly diagonalise a pooled covariance, within the span of an orthonormal basis.

    J classes leave all but J - 1 variances equal. A slight tilt breaks the tie, so that rounding errors cannot choose
    the rows, and through them the local maximum.
    """
    tilted = pooled + np.diag(np.linspace(0, _TILT, len(pooled)))
    if basis is None:
        return np.linalg.eigh(tilted).eigenvectors.T
    return np.linalg.eigh(basis @ tilted @ basis.T).eigenvectors.T @ basis


def decorrelate(rows: np.ndarray, block: Block) -> np.ndarray:
    """The LDA basis of the rows' span: orthonormal, with a diagonal pooled covariance."""
    return principal_axes(block.pooled, np.linalg.qr(rows.T).Q.T)


def objective(rows: np.ndarray, blocks: Sequence[Block], form: Form) -> tuple[float, np.ndarray]:
    """The objective and its gradient."""
    volume, dual = _log_volume(rows)
    cost_of = Block.full_cost if form == "full" else Block.diagonal_cost
    costs = [cost_of(block, part) for block, part in zip(blocks, split_rows(rows, blocks), strict=True)]
    return float(volume - sum(cost for cost, _ in costs)), dual - np.vstack([gradient for _, gradient in costs])


def _preconditioner(rows: np.ndarray, blocks: Sequence[Block]) -> Preconditioner:
    """Invert the Hessian as it would be if the covariances were all diagonal (Pham, 2001).

    Adding a little of direction k to row i then has the curvature sum_j w_j variance_jk / variance_ji, and interacts
    only with adding row i to row k. The directions are the rows within their span, and the axes outside it.
    """
    parts = []
    for block, own in zip(blocks, split_rows(np.arange(len(rows)), blocks), strict=True):
        variances = np.hstack([block.variances(rows), block.covariances.diagonal(axis1=1, axis2=2)])
        parts.append((block.weights[:, None] / variances[:, own]).T @ variances)
    inner, outer = np.hsplit(np.vstack(parts), [len(rows)])
    inner = inner * np.maximum(1, (1 + _LEAST_CURVATURE) / np.sqrt(inner * inner.T))
    determinants = inner * inner.T - 1
    np.fill_diagonal(determinants, np.inf)  # A row's length changes nothing.
    # Outside the span, 1/2 log|U U'| curves the other way.
    dual = _log_volume(rows)[1]
    outer = np.maximum(outer - np.square(dual).sum(axis=1, keepdims=True), 2 * _LEAST_CURVATURE * outer)

    def precondition(gradient: np.ndarray) -> np.ndarray:
        inward = gradient @ rows.T
        outward = (gradient - inward @ dual) / outer
        return ((inner.T * inward - inward.T) / determinants - outward @ dual.T) @ rows + outward

    return precondition


def _decorrelated(rows: np.ndarray, blocks: Sequence[Block]) -> np.ndarray:
    """The same spans. Nothing in the full form keeps a block's rows apart, but the preconditioner needs them so."""
    return np.vstack([decorrelate(part, block) for block, part in zip(blocks, split_rows(rows, blocks), strict=True)])


def best_rows(start: np.ndarray, blocks: Sequence[Block], form: Form, config: HldaConfig) -> Optimum:
    """The maximum that is uphill from `start`. The full form fixes only each block's span."""
    return maximise(
        partial(objective, blocks=blocks, form=form),
        partial(_preconditioner, blocks=blocks),
        start / np.linalg.norm(start, axis=1, keepdims=True),
        config.iterations,
        partial(config.tolerance_for, start.shape[1]),
        partial(_decorrelated, blocks=blocks) if form == "full" else None,
    )
