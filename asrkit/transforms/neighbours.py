"""Exact nearest-neighbour search in bounded memory, and partitions that keep its time linear."""

import math

import numpy as np

from asrkit.compiled import kernel
from asrkit.errors import AsrkitError

# A tile of products takes 2 MB, so it is still in the cache when it is scanned.
_TILE_QUERIES = 256
_TILE_REFERENCES = 2048


@kernel
def _ceiling(row: np.ndarray, k: int, minima: np.ndarray) -> float:
    """A value that at least k entries of the row do not exceed: the kth smallest of the minima of its strands.

    These loops have no branches, so they cost less than the insertions that the bound saves.
    """
    strands = len(minima)
    minima[:] = np.inf
    for start in range(0, len(row) - strands + 1, strands):
        piece = row[start : start + strands]
        for strand in range(strands):
            minima[strand] = piece[strand] if piece[strand] < minima[strand] else minima[strand]
    ceiling = np.float32(np.inf)
    for value in minima:
        rank = np.int32(0)
        for strand in range(strands):
            rank = np.int32(rank + np.int32(minima[strand] <= value))
        ceiling = min(ceiling, value if rank >= k else ceiling)
    return ceiling  # type: ignore[return-value]


@kernel
def _merge_tile(scores: np.ndarray, first: int, indices: np.ndarray, best: np.ndarray) -> None:
    """Insert a tile's scores into each query's ascending list `best`. Its columns are references from `first` on."""
    k = best.shape[1]
    minima = np.empty(32 * (k // 16 + 1), np.float32)
    candidates = np.empty(scores.shape[1], np.uint32)
    for query in range(len(scores)):
        row, kept, kept_indices = scores[query], best[query], indices[query]
        ceiling = kept[-1] if first else _ceiling(row, k, minima)
        count = np.uint64(0)
        for column in range(len(row)):
            candidates[count] = column
            count += np.uint64(row[column] <= ceiling)
        for rank, column in enumerate(candidates[:count]):
            score = row[column]
            if score < kept[-1]:
                place = min(first + rank, k - 1)  # later places are still empty
                while place > 0 and kept[place - 1] > score:
                    kept[place] = kept[place - 1]
                    kept_indices[place] = kept_indices[place - 1]
                    place -= 1
                kept[place] = score
                kept_indices[place] = first + column


@kernel
def _exclude_groups(scores: np.ndarray, query_groups: np.ndarray, reference_groups: np.ndarray) -> None:
    for query, group in enumerate(query_groups):
        row = scores[query]
        for column in range(len(row)):
            row[column] = np.float32(np.inf) if reference_groups[column] == group else row[column]


def nearest(
    queries: np.ndarray, references: np.ndarray, k: int, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's k nearest references, nearest first: (indices, squared distances), both (n_queries, k).

    `groups` gives an integer to each query and to each reference; a query never gets a reference of its own group.
    Where fewer than k are eligible, the row ends in index -1 and distance infinity. Distances are float32.
    """
    if k < 1:
        raise AsrkitError(f"Cannot search for {k} neighbours. Ask for at least one.")
    indices = np.full((len(queries), k), -1, np.int64)
    distances = np.full((len(queries), k), np.inf, np.float32)
    if not len(references):
        return indices, distances
    # |q - r|^2 = |q|^2 + [q, 1] . [-2r, |r|^2], which loses its digits unless the points are centred.
    centre = references.mean(axis=0, dtype=np.float64)
    right = np.empty((len(references), len(centre) + 1), np.float32)
    np.subtract(references, centre, out=right[:, :-1])
    right[:, -1] = np.einsum("ij,ij->i", right[:, :-1], right[:, :-1])
    right[:, :-1] *= -2
    for start in range(0, len(queries), _TILE_QUERIES):
        rows = slice(start, start + _TILE_QUERIES)
        left = np.ones((len(queries[rows]), right.shape[1]), np.float32)
        np.subtract(queries[rows], centre, out=left[:, :-1])
        for first in range(0, len(right), _TILE_REFERENCES):
            columns = slice(first, first + _TILE_REFERENCES)
            scores = left @ right[columns].T
            if groups:
                _exclude_groups(scores, groups[0][rows], groups[1][columns])
            _merge_tile(scores, first, indices[rows], distances[rows])
        distances[rows] += np.einsum("ij,ij->i", left[:, :-1], left[:, :-1])[:, None]
    return indices, np.maximum(distances, 0, out=distances)


def partition(rows: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Deal `rows` at random into the fewest near-equal parts of at most `size`, each in ascending order."""
    return [np.sort(part) for part in np.array_split(random.permutation(rows), max(1, math.ceil(len(rows) / size)))]
