"""Acoustic look-ahead: how well each pdf leads into the frames that follow.

A backward Viterbi pass runs through a loop of free phones, in which any pdf of a state may follow any of the state
before. It costs far less than the tokens that it lets a large search drop as they enter a phone that will not fit.

That takes a score for every pdf. One Gaussian stands in for the mixture of a pdf that fits no frame of a tile.
"""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import subroutine
from asrkit.gmm.likelihood import PackedGmm, score_gaussians
from asrkit.gmm.mixtures import Gmm
from asrkit.gmm.simd import LANES, store
from asrkit.hmm.acoustics import Acoustics, Tile, emission, fill_tile
from asrkit.tree.tree import STATES

_WINDOW = 2 * LANES  # The frames being searched, and as many beyond.


class Selection(NamedTuple):
    """A pdf's mixture is scored where its Gaussian in `sketch` comes within `beam` of the best."""

    sketch: PackedGmm
    beam: float


NO_OUTLOOK = Selection(Gmm.flat(1, 1).packed, 0.0)


class Outlook(NamedTuple):
    """Frame t has row t % _WINDOW. Without look-ahead there are no rows."""

    fits: np.ndarray  # (rows, pdfs): log-likelihoods
    promises: np.ndarray  # (rows, pdfs): the same, plus the look-ahead
    root_promises: np.ndarray  # (rows, roots + 1): the best of each state's pdfs, and last the best way into a phone
    rough_fits: np.ndarray  # flat (pdfs, LANES) under the sketch, and last the best
    selection: Selection

    @classmethod
    def of(cls, acoustics: Acoustics, selection: Selection) -> "Outlook":
        rows, n_pdfs = 0 if selection is NO_OUTLOOK else _WINDOW, len(acoustics.roots)
        fits, promises = np.zeros((2, rows, n_pdfs), np.float32)
        root_promises = np.zeros((rows, acoustics.roots.max() + 2), np.float32)
        rough_fits = np.zeros((selection.sketch.widest + 1) * LANES, np.float32)
        return cls(fits, promises, root_promises, rough_fits, selection)


@subroutine
def row_of(frame: int) -> int:
    return np.uint64(frame % _WINDOW)  # type: ignore[return-value]


@subroutine
def _score_all(outlook: Outlook, acoustics: Acoustics, tile: Tile, begin: int, lanes: int) -> None:
    rough, best = outlook.rough_fits, len(outlook.rough_fits) - LANES
    store(rough, best, score_gaussians(outlook.selection.sketch, 0, tile.frames, rough))
    beam = np.float32(outlook.selection.beam)
    for pdf in range(len(acoustics.roots)):
        is_near = acoustics.roots[pdf] < STATES  # Silence is too varied for one Gaussian.
        for lane in range(lanes):
            is_near |= rough[np.uint64(pdf * LANES + lane)] + beam > rough[np.uint64(best + lane)]
        for lane in range(lanes):
            fit = emission(acoustics, tile, pdf, lane) if is_near else rough[np.uint64(pdf * LANES + lane)]
            outlook.fits[row_of(begin + lane), pdf] = fit


@subroutine
def advance(outlook: Outlook, acoustics: Acoustics, tile: Tile, frames: np.ndarray, first: int) -> None:
    """Prepare the LANES frames from `first`, which follow those prepared last or begin the utterance."""
    roots, end = acoustics.roots, min(first + _WINDOW, len(frames))
    for begin in range(first + LANES if first else 0, end, LANES):
        fill_tile(tile, frames, begin)
        _score_all(outlook, acoustics, tile, begin, min(LANES, end - begin))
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
