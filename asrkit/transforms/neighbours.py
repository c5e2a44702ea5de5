"""Exact nearest-neighbour search in bounded memory, and partitions that keep its time linear."""

import numpy as np
from numba import njit

# A tile of products takes 2 MB, so it is still in the cache when it is scanned.
_TILE_QUERIES = 256
_TILE_REFERENCES = 2048


@njit(cache=True, nogil=True)
def _merge_tile(
    scores: np.ndarray,
    first: int,
    query_groups: np.ndarray,
    reference_groups: np.ndarray,
    indices: np.ndarray,
    best: np.ndarray,
) -> None:
    """Insert a tile's scores into each query's ascending list `best`. Its columns are references from `first` on."""
    last = best.shape[1] - 1
    for query in range(scores.shape[0]):
        row, kept, kept_indices = scores[query], best[query], indices[query]
        worst = kept[last]
        for column in range(len(row)):
            score = row[column]
            if score < worst and query_groups[query] != reference_groups[first + column]:
                place = last
                while place > 0 and kept[place - 1] > score:
                    kept[place] = kept[place - 1]
                    kept_indices[place] = kept_indices[place - 1]
                    place -= 1
                kept[place] = score
                kept_indices[place] = first + column
                worst = kept[last]


def nearest(
    queries: np.ndarray, references: np.ndarray, k: int, groups: tuple[np.ndarray, np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's k nearest references, nearest first: (indices, squared distances), both (n_queries, k).

    `groups` gives an integer to each query and to each reference; a query never gets a reference of its own group.
    Where fewer than k are eligible, the row ends in index -1 and distance infinity. Distances are float32.
    """
    query_groups, reference_groups = groups or (np.zeros(len(queries)), np.ones(len(references)))
    query_groups, reference_groups = query_groups.astype(np.int64), reference_groups.astype(np.int64)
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
            scores = left @ right[first : first + _TILE_REFERENCES].T
            _merge_tile(scores, first, query_groups[rows], reference_groups, indices[rows], distances[rows])
        distances[rows] += np.einsum("ij,ij->i", left[:, :-1], left[:, :-1])[:, None]
    return indices, np.maximum(distances, 0, out=distances)


def partition(rows: np.ndarray, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """Deal `rows` at random into the fewest near-equal parts of at most `size`, each in ascending order."""
    return [np.sort(part) for part in np.array_split(random.permutation(rows), max(1, -(-len(rows) // size)))]
