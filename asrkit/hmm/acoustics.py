"""An acoustic model as kernels see it, and its scores for a tile of frames, computed as they are needed."""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.gmm.likelihood import PackedGmm, fill_lane, score_tile
from asrkit.gmm.simd import LANES

_LOG_FRAMES = np.log(np.arange(256).clip(1))
_MAX_SURPRISE = 10.0


class Acoustics(NamedTuple):
    """With several streams, a pdf's score is the mean of theirs."""

    gmm: PackedGmm  # the pdfs of one stream after another
    stream_columns: np.ndarray  # each stream's first column in the frames
    roots: np.ndarray  # (pdfs,): phone * STATES + state
    stay: np.ndarray  # (pdfs,) log probabilities
    leave: np.ndarray
    unit_durations: np.ndarray  # (units, 2): mean and precision of a phone's log frames
    pdf_durations: np.ndarray  # (pdfs,): added to that mean when the phone ends in this pdf
    # (frames, n): for a single utterance, the log-likelihoods of the last n pdfs, which have no mixtures
    given: np.ndarray = np.zeros((0, 0), np.float32)


class Tile(NamedTuple):
    """LANES frames, and the scores of the pdfs that were asked for."""

    frames: np.ndarray
    shares: np.ndarray
    scores: np.ndarray  # flat (pdfs + 1, LANES)
    is_scored: np.ndarray  # (pdfs,)

    @classmethod
    def of(cls, acoustics: Acoustics, frames: np.ndarray) -> "Tile":
        gmm, n_pdfs = acoustics.gmm, len(acoustics.stay)
        sizes = (frames.shape[1] + gmm.dim, gmm.widest, n_pdfs + 1)
        return cls._make([*(_aligned_zeros(size * LANES) for size in sizes), np.zeros(n_pdfs, bool)])


def _aligned_zeros(size: int) -> np.ndarray:
    """A vector that straddles two cache lines takes twice as long to load."""
    padded = np.zeros(size + LANES, np.float32)
    return padded[-padded.ctypes.data // 4 % LANES :][:size]


@subroutine
def fill_tile(tile: Tile, frames: np.ndarray, first: int) -> None:
    for lane in range(min(LANES, len(frames) - first)):
        fill_lane(tile.frames, lane, frames, first + lane)
    for pdf in range(len(tile.is_scored)):
        tile.is_scored[pdf] = False


@subroutine
def n_mixtures(acoustics: Acoustics) -> int:
    return len(acoustics.stay) - acoustics.given.shape[1]


@subroutine
def emission(acoustics: Acoustics, tile: Tile, pdf: int, lane: int) -> float:
    """The log-likelihood of one of a tile's frames."""
    scores = tile.scores
    if not tile.is_scored[np.uint64(pdf)]:
        tile.is_scored[pdf], spare = True, len(scores) - LANES
        for stream in range(len(acoustics.stream_columns)):
            frames = tile.frames[acoustics.stream_columns[stream] * LANES :]
            at = spare if stream else pdf * LANES
            score_tile(acoustics.gmm, pdf + stream * n_mixtures(acoustics), frames, tile.shares, scores, at)
            for each in range(LANES if stream else 0):
                scores[pdf * LANES + each] += (scores[spare + each] - scores[pdf * LANES + each]) / (stream + 1)
    return scores[np.uint64(pdf * LANES + lane)]


@subroutine
def duration_surprise(acoustics: Acoustics, unit: int, pdf: int, frames: int) -> float:
    """A log-normal cost, less its mean so that it does not favour short words, and capped against odd speech."""
    mean, precision = (
        acoustics.unit_durations[unit, 0] + acoustics.pdf_durations[pdf],
        acoustics.unit_durations[unit, 1],
    )
    gap = _LOG_FRAMES[min(frames, len(_LOG_FRAMES) - 1)] - mean
    return min(0.5 * precision * gap * gap, _MAX_SURPRISE) - 0.5 if precision else 0.0


@kernel
def _score_pairs(
    acoustics: Acoustics, tile: Tile, frames: np.ndarray, rows: np.ndarray, pdfs: np.ndarray, out: np.ndarray
) -> None:
    first = -LANES
    for index in range(len(rows)):
        if rows[index] >= first + LANES:
            first = rows[index]
            fill_tile(tile, frames, first)
        out[index] = emission(acoustics, tile, pdfs[index], rows[index] - first)


def emissions(acoustics: Acoustics, frames: np.ndarray, rows: np.ndarray, pdfs: np.ndarray) -> np.ndarray:
    """The log-likelihood of frame `rows[i]` under `pdfs[i]`. The rows must ascend."""
    out = np.zeros(len(rows), np.float32)
    _score_pairs(acoustics, Tile.of(acoustics, frames), frames, rows.astype(np.int32), pdfs.astype(np.int32), out)
    return out


def frame_scores(acoustics: Acoustics, frames: np.ndarray, pdfs: np.ndarray) -> np.ndarray:
    """Each frame's log-likelihood under its pdf, plus the log probability of the transition that follows it."""
    transitions = np.where(np.diff(pdfs, append=-1) != 0, acoustics.leave[pdfs], acoustics.stay[pdfs])
    return emissions(acoustics, frames, np.arange(len(frames)), pdfs) + transitions
