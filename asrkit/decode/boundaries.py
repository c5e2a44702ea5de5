"""Moving phone boundaries from the search's frames to where the spectrum changes.

A model's frames are 25 ms long and its deltas reach 40 ms further, so it blurs a boundary, and EM is free to give a
transition to either phone. Here each boundary is placed again on 10 ms frames, 5 ms apart, by comparing them with the
middles of the two phones as they were said this time. Cues for each nearby position are weighted and summed, and the
boundary goes to the mean of their softmax. No cue uses a phone's name, so they serve any language and any model.
"""

from typing import NamedTuple

import numpy as np

from asrkit.features.mfcc import MfccConfig, mel_energies

MAX_RATE = 16000
MIN_PHONE_SECONDS = 0.01
# From `benchmarks/boundaries_weights.py`.
WEIGHTS = {
    "shift": -0.08,
    "shift toward a rise in voicing": 0.3,
    "shift for the phone's length": -3.1,
    "log durations": 3.81,
    "frames on the wrong side": -0.17,
    "spectral change": 1.25,
    "change where voicing falls": -2.51,
    "voicing level": 2.18,
    "frication level": -0.43,
}

_SHIFT_SECONDS = 0.005  # A frame is twice as long.
_REACH = 16  # In frames, as are the next two.
_MAX_CORE = 40  # Of a longer phone or pause, only this much beside the boundary is looked at.
_CHANGE_SPAN = 4
_MEL_BINS, _CEPSTRA = 16, 8
_VOICING, _FRICATION = _CEPSTRA, _CEPSTRA + 1  # Columns: the levels below 350 Hz and, in wideband audio, above 3 kHz.
_LEVEL_RANGE = np.exp(-13.0)  # 56 dB. Below that, a step is noise or digital silence.


class FineFrames(NamedTuple):
    """Frame t covers two shifts from t * `shift` seconds."""

    values: np.ndarray  # (frames, 10): cepstra, then two levels
    shift: float


class Candidates(NamedTuple):
    """Positions for each inner boundary. All arrays are (boundaries, positions), or broadcast to that."""

    moves: np.ndarray  # seconds
    allowed: np.ndarray
    cues: dict[str, np.ndarray]


def fine_frames(samples: np.ndarray, rate: int) -> FineFrames:
    shift = round(_SHIFT_SECONDS * rate)
    energies = mel_energies(samples, MfccConfig(sample_rate=rate, num_mel_bins=_MEL_BINS), 2 * shift, shift)
    peak = np.percentile(energies, 99) if len(energies) else 0
    cosines = np.cos(np.pi / _MEL_BINS * np.outer(np.arange(_MEL_BINS) + 0.5, np.arange(_CEPSTRA)))
    cosines *= np.sqrt(2 / _MEL_BINS)
    cosines[:, 0] /= 2
    logs = np.log(energies + np.float32(_LEVEL_RANGE * peak + 1e-6))
    values = np.column_stack([logs @ cosines, logs[:, :2].mean(axis=1), logs[:, -5:].mean(axis=1)])
    return FineFrames(values.astype(np.float32), shift / rate)


def refine_boundaries(frames: FineFrames, edges: np.ndarray, is_pause: np.ndarray) -> np.ndarray:
    """New `edges`: the rising times, in seconds, that delimit phones and pauses. The first and the last stay."""
    if len(edges) < 3 or not len(frames.values):
        return edges
    options = candidates(frames, edges, is_pause)
    scores = sum(weight * options.cues[name] for name, weight in WEIGHTS.items())
    moves = np.pad((softmax(np.where(options.allowed, scores, -np.inf)) * options.moves).sum(axis=1), 1)
    # A phone that both its boundaries move into must not vanish.
    squeeze = np.maximum(moves[:-1], 0) + np.maximum(-moves[1:], 0)
    share = np.clip((np.diff(edges) - MIN_PHONE_SECONDS) / (squeeze + 1e-12), 0, 1)
    moves[1:-1] *= np.where(moves[1:-1] > 0, share[1:], share[:-1])
    return edges + moves


def softmax(scores: np.ndarray) -> np.ndarray:
    shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


def candidates(frames: FineFrames, edges: np.ndarray, is_pause: np.ndarray) -> Candidates:
    """Position p lies midway between the centres of frames p - 1 and p."""
    values, count = frames.values, len(frames.values)
    sums = np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0, dtype=np.float64)])

    def mean(begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        begin = begin.clip(0, count - 1)
        end = end.clip(begin + 1, count)
        return ((sums[end] - sums[begin]) / (end - begin)[..., None]).astype(np.float32)

    places = np.rint(edges / frames.shift - 0.5).astype(int).clip(0, count)[:, None]
    previous, present, following = places[:-2], places[1:-1], places[2:]
    positions = present + np.arange(-_REACH, _REACH + 1)
    allowed = ((positions > previous) & (positions < following)) | (positions == present)
    moves = (positions + 0.5) * frames.shift - edges[1:-1, None]

    left_length, right_length = (np.minimum(length, _MAX_CORE) for length in (present - previous, following - present))
    left = mean(present - left_length * 3 // 4, present - left_length // 4)
    right = mean(present + right_length // 4, present + right_length * 3 // 4 + 1)
    voicing_step = np.tanh((right - left)[..., _VOICING] / 2)

    # What depends on the position alone is computed once for all boundaries.
    every, at = np.arange(count + 1), positions.clip(0, count)
    change = _log_distance(mean(every, every + _CHANGE_SPAN), mean(every - _CHANGE_SPAN, every))
    voicing_change = np.arcsinh((mean(every, every + 2) - mean(every - 2, every))[:, _VOICING])
    levels = np.tanh((mean(every - 1, every + 1)[at, _VOICING:] - (left + right)[..., _VOICING:] / 2) / 3)
    nearby = values[positions.clip(0, count - 1)]
    like_right = _log_distance(nearby, left) - _log_distance(nearby, right)

    shift = moves / 0.01
    left_duration = np.where(is_pause[:-1, None], 1, np.maximum(positions - previous, 1))
    right_duration = np.where(is_pause[1:, None], 1, np.maximum(following - positions, 1))
    cues = {
        "shift": shift,
        "shift toward a rise in voicing": shift * np.maximum(voicing_step, 0),
        "shift for the phone's length": np.abs(shift) / np.sqrt(np.where(shift < 0, left_length, right_length) + 1),
        "log durations": np.log(left_duration * right_duration),
        "frames on the wrong side": np.cumsum(like_right, axis=1) - like_right,
        "spectral change": change[at],
        "change where voicing falls": voicing_change[at] * np.maximum(-voicing_step, 0),
        "voicing level": levels[..., 0],
        "frication level": levels[..., 1],
    }
    return Candidates(moves, allowed, cues)


def _log_distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    difference = (first - second)[..., :_CEPSTRA]
    return np.log1p(np.einsum("...d,...d->...", difference, difference))
