"""Choosing among a word lattice's paths: the best, the best few, or the one with the least expected error."""

import heapq
from collections.abc import Sequence

import numpy as np

from asrkit.hmm.lattice import WordLattice

_FRAME_ERROR_WEIGHT = 0.05  # Wessel's alpha: at 0 errors are counted in frames, and at 1 in words.


def best_path(lattice: WordLattice, scores: np.ndarray) -> np.ndarray:
    """The arcs of the path with the highest sum of `scores`."""
    arcs, forward = lattice.arcs, lattice.sweep(scores, summing=False)[0]
    arrivals = forward[arcs["source"]] + scores
    firsts = np.searchsorted(arcs["target"], np.arange(lattice.n_nodes + 1))
    path, node = [], lattice.n_nodes - 1
    while node:
        path.append(firsts[node] + arrivals[firsts[node] : firsts[node + 1]].argmax())
        node = arcs["source"][path[-1]]
    return arcs[path[::-1]]


def words_on(path: np.ndarray, vocabulary: Sequence[str]) -> list[str]:
    return [vocabulary[word] for word in path["word"] if word >= 0]


def least_risk_path(lattice: WordLattice, acoustic_scale: float) -> np.ndarray:
    """Minimum Bayes risk decoding, by time-frame errors (Wessel, Schlüter and Ney 2001). A pause counts as a word."""
    arcs, posteriors = lattice.arcs, lattice.posteriors(acoustic_scale)
    lengths = arcs["end"] - arcs["begin"]
    # Each word gets a time line of its own, after that of the word before.
    offsets = arcs["word"].astype(np.int64) * (arcs["end"].max() + 1)
    times, places = np.unique([offsets + arcs["begin"], offsets + arcs["end"]], return_inverse=True)
    begins, ends = places.reshape(2, -1)
    density = np.cumsum(np.bincount(begins, posteriors, len(times)) - np.bincount(ends, posteriors, len(times)))
    so_far = np.append(0, np.cumsum(density[:-1] * np.diff(times)))
    wrong_frames = lengths - (so_far[ends] - so_far[begins])
    return best_path(lattice, -wrong_frames / (1 + _FRAME_ERROR_WEIGHT * (lengths - 1)))


def best_sentences(lattice: WordLattice, count: int) -> list[tuple[list[int], float]]:
    """An A* search for sequences of words, each with how far its best path falls below the best of all."""
    scores = lattice.arcs["score"].astype(np.float64)
    backward = lattice.sweep(scores, summing=False)[1]
    losses = backward[lattice.arcs["source"]] - (scores + backward[lattice.arcs["target"]])
    onward = lattice.arcs_from(losses)
    prefixes: dict[tuple[int, int], int] = {}  # A sequence's number, from that of its prefix and its last word.
    # Among equals the latest node comes first, so that one sentence is finished before its homophones are begun.
    waiting, seen, found = [(0.0, 0, -1)], set[tuple[int, int]](), list[tuple[int, float]]()
    while waiting and len(found) < count:
        loss, minus_node, prefix = heapq.heappop(waiting)
        if (minus_node, prefix) in seen:
            continue
        seen.add((minus_node, prefix))
        if -minus_node == lattice.n_nodes - 1:
            found.append((prefix, loss))
        for target, word, added in onward[-minus_node]:
            longer = prefixes.setdefault((prefix, word), len(prefixes)) if word >= 0 else prefix
            heapq.heappush(waiting, (loss + added, -target, longer))
    steps = list(prefixes)

    def words_of(prefix: int) -> list[int]:
        words = []
        while prefix >= 0:
            prefix, word = steps[prefix]
            words.append(word)
        return words[::-1]

    return [(words_of(prefix), loss) for prefix, loss in found]
