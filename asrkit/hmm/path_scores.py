"""The share of each frame in a path's acoustic score."""

import numpy as np

from asrkit.compiled import kernel
from asrkit.gmm.likelihood import PackedGmm, fill_lane, score_tile
from asrkit.gmm.simd import LANES
from asrkit.hmm.search import Acoustics


@kernel
def _score_frames(gmm: PackedGmm, frames: np.ndarray, first_column: int, pdfs: np.ndarray, out: np.ndarray) -> None:
    tile = np.zeros((frames.shape[1] + gmm.dim) * LANES, np.float32)
    shares, scores = np.zeros(gmm.widest * LANES, np.float32), np.zeros(LANES, np.float32)
    for frame in range(len(frames)):
        lane = frame % LANES
        if lane == 0:
            for ahead in range(min(LANES, len(frames) - frame)):
                fill_lane(tile, ahead, frames, frame + ahead)
        if lane == 0 or pdfs[frame] != pdfs[frame - 1]:
            score_tile(gmm, pdfs[frame], tile[first_column * LANES :], shares, scores, 0)
        out[frame] = scores[lane]


def frame_scores(acoustics: Acoustics, frames: np.ndarray, pdfs: np.ndarray) -> np.ndarray:
    """Each frame's log-likelihood under its pdf, plus the log probability of the transition that follows it."""
    streams = np.zeros((len(acoustics.stream_columns), len(frames)), np.float32)
    for stream, column in enumerate(acoustics.stream_columns.tolist()):
        own = (pdfs + stream * len(acoustics.stay)).astype(np.int32)
        _score_frames(acoustics.gmm, frames, column, own, streams[stream])
    leaves = np.diff(pdfs, append=-1) != 0
    return streams.mean(axis=0) + np.where(leaves, acoustics.leave[pdfs], acoustics.stay[pdfs])
