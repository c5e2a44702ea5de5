"""Maximise the likelihood of a transform whose rows fall into blocks, each modelled by its own set of Gaussians.

With A_b the rows of block b, W_bj its covariances and w_bj their shares of the frames, the objective per frame is

    log|det A| - 1/2 sum_b sum_j w_bj log|A_b W_bj A_b'| - 1/2 log|A_r T A_r'|

Everything here is in coordinates where the total covariance T is the identity. The best remaining rows A_r are then
orthonormal and orthogonal to the others, U, so the first and last terms reduce to 1/2 log|U U'| and only U is sought.
The diagonal form keeps just the diagonal of each A_b W_bj A_b'.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from asrkit.transforms.hlda_config import HldaConfig

_PATIENCE = 3
_CHUNK_VALUES = 1 << 16


def chunks(n_matrices: int, dim: int) -> Iterator[slice]:
    """Cut a stack of square matrices into pieces that fit the cache."""
    step = max(1, _CHUNK_VALUES // dim**2)
    return (slice(start, start + step) for start in range(0, n_matrices, step))


@cache
def triangle_places(dim: int) -> np.ndarray:
    """Where each entry of a symmetric matrix stands in its packed upper triangle."""
    places, (rows, columns) = np.empty((dim, dim), int), np.triu_indices(dim)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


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
        return np.tensordot(self.weights, self.covariances, 1)

    @cached_property
    def _triangle(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(len(self.pooled))

    @cached_property
    def _packed(self) -> np.ndarray:
        """Upper triangles, so that the diagonal form's work on all Gaussians is two half-sized matrix products."""
        first, second = self._triangle
        return self.covariances.reshape(len(self.weights), -1).take(first * len(self.pooled) + second, axis=1)

    @cached_property
    def _inverse(self) -> tuple["Block", float]:
        """The block of precisions for the other rows, and the mean log-determinant of the covariances."""
        precisions = Block(len(self.pooled) - self.size, self.weights, np.linalg.inv(self.covariances))
        return precisions, self.weights @ _log_determinants(self.covariances)

    def variances(self, rows: np.ndarray) -> np.ndarray:
        """Rows x Gaussians."""
        first, second = self._triangle
        return (rows[:, first] * rows[:, second] * np.where(first == second, 1, 2)) @ self._packed.T

    def row_covariances(self, variances: np.ndarray) -> np.ndarray:
        """For each row i, G_i = sum_j w_j W_j / variance_ij."""
        return ((self.weights / variances) @ self._packed).take(triangle_places(len(self.pooled)), axis=1)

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
        cost, gradient, transposed = 0.0, np.zeros_like(rows), rows.T.copy()
        for chunk in chunks(len(self.weights), dim):
            weights = self.weights[chunk]
            products = rows @ self.covariances[chunk]
            projected = products @ transposed
            cost += weights @ _log_determinants(projected) / 2
            inverses = np.linalg.inv(projected) * weights[:, None, None]
            gradient += inverses.reshape(-1, size).T @ products.reshape(-1, dim)
        return cost, gradient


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
        whitener = (vectors / np.sqrt(values) @ vectors.T).astype(np.float32)  # Enough for a ranking.
        merit = -(vectors * np.log(values)) @ vectors.T
        for chunk in chunks(len(block.weights), dim):
            gaps = whitener @ (block.covariances[chunk] - block.pooled).astype(np.float32) @ whitener
            # The scale keeps one wild Gaussian from counting for more than the logarithm would allow.
            scale = block.weights[chunk] / (2 + np.abs(gaps).max(axis=(1, 2)))
            gaps = (gaps * np.sqrt(scale, dtype=np.float32)[:, None, None]).reshape(-1, dim)
            merit += gaps.T @ gaps
        ranked = np.linalg.eigh(free @ merit @ free.T).eigenvectors.T[::-1] @ free
        chosen.append(decorrelate(ranked[: block.size], block))
        free = ranked[block.size :]
    return np.vstack(chosen[::-1])


def decorrelate(rows: np.ndarray, block: Block) -> np.ndarray:
    """The LDA basis of the rows' span: orthonormal, with a diagonal pooled covariance."""
    basis = np.linalg.qr(rows.T).Q.T
    return np.linalg.eigh(basis @ block.pooled @ basis.T).eigenvectors.T @ basis


class Optimum(NamedTuple):
    """The rows found, the objective at the start and after each iteration, and whether the search ended by itself."""

    rows: np.ndarray
    history: list[float]
    converged: bool


def _converged(history: list[float], config: HldaConfig) -> bool:
    return len(history) > _PATIENCE and history[-1] - history[-1 - _PATIENCE] < _PATIENCE * config.tolerance


def _diagonal_objective(rows: np.ndarray, blocks: Sequence[Block]) -> tuple[float, list[np.ndarray]]:
    variances = [block.variances(part) for block, part in zip(blocks, split_rows(rows, blocks), strict=True)]
    cost = sum(np.log(part).sum(axis=0) @ block.weights for block, part in zip(blocks, variances, strict=True))
    return float(np.linalg.slogdet(rows @ rows.T).logabsdet - cost) / 2, variances


def _update_rows(rows: np.ndarray, blocks: Sequence[Block], variances: list[np.ndarray]) -> np.ndarray:
    """Gales's (1999) update with variances held fixed: row i becomes c inv(G_i), scaled, for its cofactor row c."""
    covariances = np.concatenate([block.row_covariances(part) for block, part in zip(blocks, variances, strict=True)])
    # Row i of the dual is proportional to the cofactors of row i.
    dual, rows = _log_volume(rows)[1], np.empty_like(rows)
    for index, covariance in enumerate(covariances):
        cofactors = dual[index].copy()
        row = np.linalg.solve(covariance, cofactors)
        rows[index] = row = row / np.linalg.norm(row)
        overlaps = dual @ row
        cofactors /= overlaps[index]
        dual -= overlaps[:, None] * cofactors
        dual[index] = cofactors
    return rows


def maximise_diagonal(rows: np.ndarray, blocks: Sequence[Block], config: HldaConfig) -> Optimum:
    """The best rows for diagonal Gaussians, and the objective at the start and after each iteration.

    The row update alone creeps, so each one is extended along the last step (Nesterov's momentum), unless that
    would lower the objective.
    """
    rows = previous = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    objective, variances = _diagonal_objective(rows, blocks)
    history, streak = [objective], 0
    while len(history) <= config.iterations and not _converged(history, config):
        updated = _update_rows(rows, blocks, variances)
        streak += 1
        rows = updated + streak / (streak + 3) * (updated - previous)
        objective, variances = _diagonal_objective(rows, blocks)
        if not objective >= history[-1]:
            rows, streak = updated, 0
            objective, variances = _diagonal_objective(rows, blocks)
        previous = updated
        history.append(objective)
    return Optimum(rows, history, _converged(history, config))


def full_objective(rows: np.ndarray, blocks: Sequence[Block]) -> tuple[float, np.ndarray]:
    """The objective for full covariances, and its gradient."""
    volume, dual = _log_volume(rows)
    costs = [block.full_cost(part) for block, part in zip(blocks, split_rows(rows, blocks), strict=True)]
    return volume - sum(cost for cost, _ in costs), dual - np.vstack([gradient for _, gradient in costs])


def maximise_full(rows: np.ndarray, blocks: Sequence[Block], config: HldaConfig) -> Optimum:
    """The best subspaces for full-covariance Gaussians, by L-BFGS, and the objective's history."""
    from scipy.optimize import OptimizeResult, minimize

    # Curvature is far more even in coordinates where each block's pooled covariance is the identity.
    whiteners = [np.linalg.inv(np.linalg.cholesky(block.pooled)) for block in blocks]

    def times(matrix: np.ndarray, factors: Sequence[np.ndarray]) -> np.ndarray:
        parts = split_rows(matrix.reshape(rows.shape), blocks)
        return np.vstack([part @ factor for part, factor in zip(parts, factors, strict=True)])

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        objective, gradient = full_objective(times(point, whiteners), blocks)
        if not history:
            history.append(float(objective))
        return -objective, -times(gradient, [whitener.T for whitener in whiteners]).ravel()

    def record(intermediate_result: OptimizeResult) -> None:
        history.append(-float(intermediate_result.fun))
        if _converged(history, config):
            raise StopIteration

    history: list[float] = []
    start = times(rows, [np.linalg.inv(whitener) for whitener in whiteners])
    start /= np.linalg.norm(start, axis=1, keepdims=True)
    options = {"maxiter": config.iterations, "gtol": 1e-8, "ftol": 0}
    best = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", callback=record, options=options)
    return Optimum(times(best.x, whiteners), history, best.nit < config.iterations or _converged(history, config))
