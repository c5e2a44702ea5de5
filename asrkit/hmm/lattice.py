"""Word lattices, and the forward-backward algorithm on them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.gmm.simd import LANES
from asrkit.hmm.acoustics import Acoustics, Tile, emission, fill_tile

ARC = np.dtype(
    [
        ("source", "i4"),
        ("target", "i4"),
        ("word", "i4"),  # NO_WORD for a pause, and for the arcs of no length that end the lattice
        ("begin", "i4"),
        ("end", "i4"),
        ("score", "f4"),  # its share of a path's score in the search, with all weights and penalties
        ("language", "f4"),  # the log probabilities of grammar, pronunciation and pause in that, unweighted
        ("first_run", "i4"),
        ("n_runs", "i4"),
    ],
    align=True,
)
RUN = np.dtype([("pdf", "i4"), ("label", "i2"), ("length", "u2")], align=True)  # A stay in one state.


class WordLattice(NamedTuple):
    """Paths lead from node 0 to the last node, and the arcs are in order of their targets.

    As the search looks ahead, part of a word's log probability may lie on the arc before it. Sums over paths are exact.
    """

    arcs: np.ndarray
    runs: np.ndarray

    @property
    def n_nodes(self) -> int:
        return int(self.arcs["target"][-1]) + 1 if len(self.arcs) else 1

    def runs_of(self, arcs: np.ndarray) -> np.ndarray:
        """Those of some arcs, one arc's after another's."""
        sizes = arcs["n_runs"]
        return self.runs[np.repeat(arcs["first_run"] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())]

    def arcs_from(self, values: np.ndarray) -> list[list[tuple[int, int, Any]]]:
        """For each node, the target, word and value of each arc that leaves it."""
        onward: list[list[tuple[int, int, Any]]] = [[] for _ in range(self.n_nodes)]
        for (source, target, word), value in zip(
            self.arcs[["source", "target", "word"]].tolist(), values.tolist(), strict=True
        ):
            onward[source].append((target, word, value))
        return onward

    def keeping(self, is_kept: np.ndarray) -> "WordLattice":
        """With only some arcs, which must make whole paths."""
        arcs = self.arcs[is_kept]
        runs = self.runs_of(arcs)
        arcs["first_run"] = np.cumsum(arcs["n_runs"]) - arcs["n_runs"]
        return WordLattice(renumbered(arcs), runs)

    def emissions(self, acoustics: Acoustics, frames: np.ndarray) -> np.ndarray:
        """Each arc's log-likelihood, along its states, under any model with the same tree."""
        sums, order = np.zeros(len(self.arcs)), np.argsort(self.arcs["begin"], kind="stable")
        _add_emissions(self, order, acoustics, Tile.of(acoustics, frames), frames, sums)
        return sums

    def sweep(self, scores: np.ndarray, summing: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each node's score from the start and to the end: of the best path, or the log of the sum over all."""
        forward, backward = np.full((2, self.n_nodes), -np.inf)
        _sweep(self.arcs, np.asarray(scores, np.float64), summing, forward, backward)
        return forward, backward

    def through(self, scores: np.ndarray, summing: bool) -> np.ndarray:
        """How far the paths through each arc fall below all paths: its log posterior, if `summing`."""
        forward, backward = self.sweep(scores, summing)
        return forward[self.arcs["source"]] + scores + backward[self.arcs["target"]] - backward[0]

    def posteriors(self, scale: float) -> np.ndarray:
        """Of each arc, when paths are weighed by their scores times `scale`."""
        return np.exp(self.through(scale * self.arcs["score"].astype(np.float64), summing=True))


def renumbered(arcs: np.ndarray) -> np.ndarray:
    """The same array, with its nodes numbered from 0 in their order."""
    arcs["source"], arcs["target"] = np.unique([arcs["source"], arcs["target"]], return_inverse=True)[1].reshape(2, -1)
    return arcs


def in_series(lattices: Sequence[WordLattice], first_frames: Sequence[int]) -> WordLattice:
    """One lattice whose paths pass through each of these in turn."""
    parts, n_nodes, n_runs = [np.zeros(0, ARC)], 0, 0
    for lattice, first_frame in zip(lattices, first_frames, strict=True):
        parts.append(lattice.arcs.copy())
        shifts = {"source": n_nodes, "target": n_nodes, "begin": first_frame, "end": first_frame, "first_run": n_runs}
        for name, shift in shifts.items():
            parts[-1][name] += shift
        n_nodes, n_runs = n_nodes + lattice.n_nodes - 1, n_runs + len(lattice.runs)
    return WordLattice(np.concatenate(parts), np.concatenate([np.zeros(0, RUN), *(each.runs for each in lattices)]))


@kernel
def _add_emissions(
    lattice: WordLattice, order: np.ndarray, acoustics: Acoustics, tile: Tile, frames: np.ndarray, sums: np.ndarray
) -> None:
    """Go through the frames a tile at a time, with the arcs that cross it."""
    arcs, runs = lattice
    crossing = np.zeros((len(arcs), 3), np.int32)  # an arc, the run that it has reached, and that run's first frame
    n_crossing, n_begun = 0, 0
    for first in range(0, len(frames), LANES):
        fill_tile(tile, frames, first)
        while n_begun < len(arcs) and arcs[order[n_begun]].begin < first + LANES:
            arc = arcs[order[n_begun]]
            crossing[n_crossing, 0], crossing[n_crossing, 1], crossing[n_crossing, 2] = (
                order[n_begun],
                arc.first_run,
                arc.begin,
            )
            n_crossing, n_begun = n_crossing + 1, n_begun + 1
        n_left = 0
        for row in range(n_crossing):
            index, run, begin = crossing[row, 0], crossing[row, 1], crossing[row, 2]
            while begin < min(arcs[index].end, first + LANES):
                end = begin + runs[run].length
                for frame in range(max(begin, first), min(end, first + LANES)):
                    sums[index] += emission(acoustics, tile, runs[run].pdf, frame - first)
                if end > first + LANES:
                    break
                run, begin = run + 1, end
            if begin < arcs[index].end:
                crossing[n_left, 0], crossing[n_left, 1], crossing[n_left, 2] = index, run, begin
                n_left += 1
        n_crossing = n_left


@subroutine
def _joined(a: float, b: float, summing: bool) -> float:
    high, low = max(a, b), min(a, b)
    return high + math.log1p(math.exp(low - high)) if summing and low > high - 30 else high


@kernel
def _sweep(arcs: np.ndarray, scores: np.ndarray, summing: bool, forward: np.ndarray, backward: np.ndarray) -> None:
    forward[0] = backward[-1] = 0
    for index in range(len(arcs)):
        arc = arcs[index]
        forward[arc.target] = _joined(forward[arc.target], forward[arc.source] + scores[index], summing)
    for index in range(len(arcs) - 1, -1, -1):
        arc = arcs[index]
        backward[arc.source] = _joined(backward[arc.source], backward[arc.target] + scores[index], summing)
