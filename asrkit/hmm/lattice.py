"""Posteriors of a lattice's tokens and links, by the forward-backward algorithm."""

import math
from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.hmm.graph import Graph
from asrkit.hmm.search import Lattice
from asrkit.tree.tree import LABELS_PER_PHONE

_MIN_POSTERIOR = 1e-3


class Posteriors(NamedTuple):
    """The lattice's likely links that leave an emitting node, which between them cover each frame once."""

    frame: np.ndarray
    node: np.ndarray
    leaves: np.ndarray  # False for a self-loop
    posterior: np.ndarray


@subroutine
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + math.log1p(math.exp(low - high)) if low > high - 12 else high


@kernel
def _forward_backward(
    lattice: Lattice, label: np.ndarray, reference: np.ndarray, boost: float, scale: float, out: Posteriors
) -> int:
    tokens, links = lattice.tokens, lattice.links
    frame_of = np.zeros(len(tokens), np.int32)
    entering, forward, backward = np.zeros(len(tokens)), np.zeros(len(tokens)), np.zeros(len(tokens))
    for index in range(len(tokens)):
        frame_of[index], backward[index] = -1, -np.inf
        forward[index] = 0 if index < lattice.frame_ends[0] else -np.inf
    for frame in range(len(reference)):
        for index in range(lattice.frame_ends[frame], lattice.frame_ends[frame + 1]):
            own = label[tokens[index].node]
            if own >= 0:
                frame_of[index] = frame
                entering[index] = scale * lattice.emissions[index] - boost * (
                    own // LABELS_PER_PHONE == reference[frame]
                )
    # Most links were pruned before the end. Going backward first finds them at no cost.
    backward[-1] = 0
    for index in range(len(links) - 1, -1, -1):
        link = links[index]
        if backward[link.target] > -np.inf:
            onward = scale * link.weight + entering[link.target] + backward[link.target]
            backward[link.source] = _log_add(backward[link.source], onward)
    total = -np.inf
    for index in range(lattice.frame_ends[0]):
        total = _log_add(total, backward[index])
    found = 0
    for index in range(len(links)):
        link = links[index]
        arriving = forward[link.source] + scale * link.weight + entering[link.target]
        through = arriving + backward[link.target] - total
        if through > -20:
            forward[link.target] = _log_add(forward[link.target], arriving)
            if frame_of[link.source] >= 0 and through > math.log(_MIN_POSTERIOR):
                node = tokens[link.source].node
                out.frame[found], out.node[found] = frame_of[link.source], node
                out.leaves[found], out.posterior[found] = tokens[link.target].node != node, math.exp(through)
                found += 1
    return found


def posteriors(
    lattice: Lattice, graph: Graph, scale: float, reference_phones: np.ndarray | None = None, boost: float = 0.0
) -> Posteriors:
    """Weigh paths by their scores times `scale`, less `boost` for each frame that has the reference's phone.

    A lattice in which no path reaches the end gives none.
    """
    if reference_phones is None:
        reference_phones = np.zeros(len(lattice.frame_ends) - 2, np.int16)
    out = Posteriors._make(np.empty(len(lattice.links), kind) for kind in (np.int32, np.int32, bool, np.float32))
    found = _forward_backward(lattice, graph.label, reference_phones, float(boost), float(scale), out)
    return Posteriors._make(column[:found].copy() for column in out)
