"""Acoustic look-ahead: how well each pdf leads into the frames that follow.

A backward Viterbi pass runs through a loop of free phones, in which any pdf of a state may follow any of the state
before. It costs far less than the tokens that it lets a large search drop as they enter a phone that will not fit.
"""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import subroutine
from asrkit.gmm.simd import LANES
from asrkit.hmm.acoustics import Acoustics, Tile, emission, fill_tile
from asrkit.tree.tree import STATES

_WINDOW = 2 * LANES  # The frames being searched, and as many beyond.


class Outlook(NamedTuple):
    """Frame t has row t % _WINDOW. Without look-ahead there are no rows."""

    fits: np.ndarray  # (rows, pdfs): log-likelihoods
    promises: np.ndarray  # (rows, pdfs): the same, plus the look-ahead
    root_promises: np.ndarray  # (rows, roots + 1): the best of each state's pdfs, and last the best of all
    onward: np.ndarray  # (pdfs,) and
    root_onward: np.ndarray  # (roots,): the best score from one frame on

    @classmethod
    def of(cls, acoustics: Acoustics, is_wanted: bool) -> "Outlook":
        rows, n_pdfs, n_roots = _WINDOW * is_wanted, len(acoustics.roots), acoustics.roots.max() + 1
        shapes = ((rows, n_pdfs), (rows, n_pdfs), (rows, n_roots + 1), n_pdfs, n_roots)
        return cls._make(np.zeros(shape, np.float32) for shape in shapes)


@subroutine
def row_of(frame: int) -> int:
    return np.uint64(frame % _WINDOW)  # type: ignore[return-value]


@subroutine
def advance(outlook: Outlook, acoustics: Acoustics, tile: Tile, frames: np.ndarray, first: int, weight: float) -> None:
    """Prepare the LANES frames from `first`, which follow those prepared last or begin the utterance."""
    fits, onward, root_onward, roots = outlook.fits, outlook.onward, outlook.root_onward, acoustics.roots
    for begin in range(first + LANES if first else 0, min(first + _WINDOW, len(frames)), LANES):
        fill_tile(tile, frames, begin)
        for pdf in range(len(onward)):
            for lane in range(LANES):
                fits[row_of(begin + lane), pdf] = emission(acoustics, tile, pdf, lane)
    onward[:], root_onward[:] = 0, 0
    for frame in range(min(first + _WINDOW, len(frames)) - 1, first - 1, -1):
        fit, promises = fits[row_of(frame)], outlook.promises[row_of(frame)]
        root_promises = outlook.root_promises[row_of(frame)]
        entry = root_onward[0]
        for root in range(0, len(root_onward), STATES):
            entry = max(entry, root_onward[root])
        # Now each root gets the score of leaving it. The best way into a phone counts as zero.
        for root in range(len(root_onward)):
            root_onward[root] = 0 if root % STATES == STATES - 1 else root_onward[root + 1] - entry
        for pdf in range(len(onward)):
            ahead = max(onward[pdf] - entry, root_onward[np.uint64(roots[pdf])])
            onward[pdf], promises[pdf] = fit[pdf] + ahead, fit[pdf] + np.float32(weight) * ahead
        root_onward[:], root_promises[:] = -np.inf, -np.inf
        for pdf in range(len(onward)):
            own = np.uint64(roots[pdf])
            root_onward[own] = max(root_onward[own], onward[pdf])
            root_promises[own] = max(root_promises[own], promises[pdf])
        for root in range(0, len(root_onward), STATES):
            root_promises[-1] = max(root_promises[-1], root_promises[root])
