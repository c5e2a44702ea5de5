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
    root_promises: np.ndarray  # (rows, roots + 1): the best of each state's pdfs, and last the best way into a phone

    @classmethod
    def of(cls, acoustics: Acoustics, is_wanted: bool) -> "Outlook":
        widths = (len(acoustics.roots), len(acoustics.roots), acoustics.roots.max() + 2)
        return cls._make(np.zeros((_WINDOW * is_wanted, width), np.float32) for width in widths)


@subroutine
def row_of(frame: int) -> int:
    return np.uint64(frame % _WINDOW)  # type: ignore[return-value]


@subroutine
def advance(outlook: Outlook, acoustics: Acoustics, tile: Tile, frames: np.ndarray, first: int) -> None:
    """Prepare the LANES frames from `first`, which follow those prepared last or begin the utterance."""
    roots, end = acoustics.roots, min(first + _WINDOW, len(frames))
    for begin in range(first + LANES if first else 0, end, LANES):
        fill_tile(tile, frames, begin)
        for pdf in range(len(roots)):
            for lane in range(LANES):
                outlook.fits[row_of(begin + lane), pdf] = emission(acoustics, tile, pdf, lane)
    for frame in range(end - 1, first - 1, -1):
        row, later = row_of(frame), row_of(frame + 1)
        fits, promises, root_promises = outlook.fits[row], outlook.promises[row], outlook.root_promises[row]
        staying, moving = outlook.promises[later], outlook.root_promises[later]
        entry = moving[-1]  # The best way into a phone counts as zero.
        root_promises[:] = -np.inf
        for pdf in range(len(roots)):
            root, ahead = np.uint64(roots[pdf]), np.float32(0)
            if frame < end - 1:
                ahead = (
                    max(staying[pdf], entry if roots[pdf] % STATES == STATES - 1 else moving[roots[pdf] + 1]) - entry
                )
            promises[pdf] = fits[pdf] + ahead
            root_promises[root] = max(root_promises[root], promises[pdf])
        for first_root in range(0, len(root_promises) - 1, STATES):
            root_promises[-1] = max(root_promises[-1], root_promises[first_root])
