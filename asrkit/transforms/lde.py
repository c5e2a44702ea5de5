"""Smoothed Locally Discriminant Embedding (Huang, ten Bosch, Cranen and Boves, "Smoothing Speech Trajectories").

Unlike the other transforms, LDE has no statistics that add up over shards: its graphs need the tokens themselves.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import eigh

from asrkit.compiled import kernel
from asrkit.errors import AsrkitError
from asrkit.jobs import Jobs
from asrkit.transforms.lanczos import leading_eigenvectors
from asrkit.transforms.lde_config import LdeConfig
from asrkit.transforms.neighbours import nearest, partition
from asrkit.transforms.smoothness import smooth_scatter

SCATTER_FLOOR = 1e-6
MAX_INPUT_DIM = 4096


@kernel
def _laplacian_product(tokens: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """L X, for the Laplacian L of the graph that joins i and j once if either lists the other."""
    product = np.zeros_like(tokens)
    for i in range(len(tokens)):
        for j in neighbours[i]:
            if j < 0 or (j < i and i in neighbours[j]):
                continue
            for column in range(tokens.shape[1]):
                difference = tokens[i, column] - tokens[j, column]
                product[i, column] += difference
                product[j, column] -= difference
    return product


def graph_scatter(tokens: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Equations 2 and 3 for tokens (N, n) and their U neighbours (N, U), where -1 marks a missing one."""
    tokens = np.ascontiguousarray(tokens, np.float64)
    scatter = tokens.T @ _laplacian_product(tokens, neighbours)
    return (scatter + scatter.T) / (2 * neighbours.shape[1])


def between_scatter(tokens: np.ndarray, classes: np.ndarray, n_neighbours: int) -> np.ndarray:
    """S_b (equation 3), from each token's nearest tokens in any other class. `classes` are integers."""
    return graph_scatter(tokens, nearest(tokens, tokens, n_neighbours, (classes, classes))[0])


def within_scatter(tokens: np.ndarray, n_neighbours: int) -> np.ndarray:
    """One class's share of S_w (equation 2). In a class too small to supply the neighbours, all tokens are joined."""
    return between_scatter(tokens, np.arange(len(tokens)), n_neighbours)


def floor_scatter(within: np.ndarray) -> np.ndarray:
    """Add a millionth of the mean diagonal, so that S_w has an inverse even with fewer tokens than dimensions."""
    return within + SCATTER_FLOOR * (np.trace(within) / len(within) or 1) * np.eye(len(within))


def _as_rows(ascending_columns: np.ndarray) -> np.ndarray:
    """Eigenvectors as unit-length rows, best first, each with its largest entry positive."""
    rows = ascending_columns.T[::-1]
    signs = np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])
    return rows * (signs / np.linalg.norm(rows, axis=1))[:, None]


def projections(
    within: np.ndarray, between: np.ndarray, dim: int, order: int, gammas: Sequence[float], n_frames: int
) -> Iterator[np.ndarray]:
    """Yield for each gamma the (dim, n) leading solutions of S_b w = lambda ((1 - gamma) S_w + gamma R) w.

    This is the usual ratio-trace reading of equation 4.
    """
    within = floor_scatter(within)
    top = (len(within) - dim, len(within) - 1)
    if len(gammas) <= 4:  # too few to repay the diagonalisation below
        for gamma in gammas:
            yield _as_rows(eigh(between, smooth_scatter(within, gamma, order, n_frames), subset_by_index=top)[1])
        return
    # In this basis S_w is the identity and R is diagonal, so any mixture of them is whitened by a scaling.
    roughness, basis = eigh(smooth_scatter(within, 1, order, n_frames), within)
    scales = [(1 - gamma + gamma * np.maximum(roughness, 0)) ** -0.5 for gamma in gammas]
    for scale, vectors in zip(scales, leading_eigenvectors(basis.T @ between @ basis, scales, dim), strict=True):
        yield _as_rows(basis @ (scale[:, None] * vectors))


def standardisation(tokens: np.ndarray, parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Mean and standard deviation of the rows listed in `parts`, read a part at a time. A constant column gets 1."""
    count = sum(map(len, parts))
    mean = np.sum([tokens[part].sum(axis=0, dtype=np.float64) for part in parts], axis=0) / count
    if not np.isfinite(mean).all():
        raise AsrkitError("The tokens hold NaN or infinite values. Remove them, or compute the features again.")
    deviation = np.sqrt(np.sum([np.square(tokens[part] - mean).sum(axis=0) for part in parts], axis=0) / count)
    return mean, np.where(deviation > 1e-10 * np.abs(mean), deviation, 1)


def scatter_matrices(
    tokens: np.ndarray, classes: np.ndarray, config: LdeConfig, jobs: Jobs
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """S_w and S_b of the standardised tokens, and the deviations divided out. `classes` are integers from 0.

    Departure: past `tokens_per_class` a class is sampled, and past `partition_size` neighbours are exact within
    random parts only. That makes the time linear in the number of tokens.
    """
    random = np.random.default_rng(config.seed)
    members = np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])
    members = [random.permutation(rows)[: config.tokens_per_class] for rows in members]
    own_parts = [part for rows in members for part in partition(rows, config.partition_size, random)]
    mixed_parts = partition(np.concatenate(members), config.partition_size, random)
    mean, deviation = standardisation(tokens, mixed_parts)

    def standardised(parts: list[np.ndarray]) -> Iterator[np.ndarray]:
        return ((tokens[part] - mean) / deviation for part in parts)

    zero = np.zeros((len(mean), len(mean)))
    within = sum(jobs.map(within_scatter, standardised(own_parts), n_neighbours=config.within_neighbours), zero)
    part_classes = (classes[part] for part in mixed_parts)
    between = sum(
        jobs.map(between_scatter, standardised(mixed_parts), part_classes, n_neighbours=config.between_neighbours), zero
    )
    return within, between, deviation


def check_lde(n: int, dim: int, config: LdeConfig, n_frames: int) -> None:
    """Refuse settings that do not suit tokens of n dimensions, before any long search."""
    if n > MAX_INPUT_DIM:
        raise AsrkitError(f"Tokens have {n} dimensions, and LDE takes at most {MAX_INPUT_DIM}. Splice fewer frames.")
    if not 1 <= dim <= n:
        raise AsrkitError(f"LDE cannot give {dim} dimensions from {n}. Ask for 1 to {n}.")
    if not 0 <= config.gamma < 1:
        raise AsrkitError(f"The smoothing weight gamma is {config.gamma}. Give at least 0 and less than 1.")
    if config.partition_size <= (neighbours := max(config.within_neighbours, config.between_neighbours)):
        raise AsrkitError(
            f"Parts of {config.partition_size} tokens cannot give {neighbours} neighbours. Raise partition_size."
        )
    smooth_scatter(np.eye(n), config.gamma, config.order, n_frames)  # for its checks of the order and the frames


def estimate_lde(
    tokens: np.ndarray, labels: np.ndarray, dim: int, config: LdeConfig, n_frames: int, jobs: Jobs | None = None
) -> np.ndarray:
    """The (dim, n) smoothed LDE matrix for tokens (N, n), each `n_frames` whole frames, with any sortable labels (N,).

    The matrix applies to the raw tokens: its rows have unit length on standardised ones.
    """
    if tokens.ndim != 2 or np.shape(labels) != (len(tokens),):
        raise AsrkitError(f"Tokens have shape {tokens.shape} and labels {np.shape(labels)}. Give a label for each row.")
    check_lde(tokens.shape[1], dim, config, n_frames)
    names, classes = np.unique(labels, return_inverse=True)
    if len(names) < 2:
        raise AsrkitError(f"LDE needs two classes or more, but the labels hold {len(names)} class. Check the labels.")
    within, between, deviation = scatter_matrices(tokens, classes, config, jobs or Jobs())
    return next(projections(within, between, dim, config.order, [config.gamma], n_frames)) / deviation
