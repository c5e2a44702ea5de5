"""From stored coefficients to the frames that a model sees: mean removal, splicing and one matrix."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Cmn = Literal["none", "utt", "spk"]
DELTA_CONTEXT = 4
_BLOCK = 2048  # Frames spliced at once, so that they stay in the processor's cache.


def delta_matrix(dim: int) -> np.ndarray:
    """Kaldi's `add-deltas` as a (3 dim, 9 dim) matrix on frames spliced four each side."""
    slope = np.arange(-2, 3) / 10
    return np.kron([np.pad([1.0], 4), np.pad(slope, 2), np.convolve(slope, slope)], np.eye(dim))


def remove_means(frames: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Subtract from each range of frames its own mean."""
    lengths = np.diff(bounds)
    if not len(frames):
        return frames
    means = np.add.reduceat(frames, bounds[:-1][lengths > 0], axis=0, dtype=np.float64) / lengths[lengths > 0, None]
    return frames - np.repeat(means.astype(np.float32), lengths[lengths > 0], axis=0)


@dataclass(frozen=True, eq=False)
class FeaturePipeline:
    """What `apply-cmvn | splice-feats | transform-feats` does in Kaldi."""

    cmn: Cmn
    context: int
    matrix: np.ndarray  # (dim, input dim * (2 context + 1)), on frames spliced oldest first

    @classmethod
    def deltas(cls, input_dim: int, cmn: Cmn = "utt") -> "FeaturePipeline":
        """Coefficients, deltas and delta-deltas."""
        return cls(cmn, DELTA_CONTEXT, delta_matrix(input_dim))

    @classmethod
    def spliced(cls, input_dim: int, context: int, cmn: Cmn = "utt") -> "FeaturePipeline":
        """Each frame with `context` neighbours on either side."""
        return cls(cmn, context, np.eye(input_dim * (2 * context + 1)))

    @property
    def dim(self) -> int:
        return len(self.matrix)

    @property
    def input_dim(self) -> int:
        return self.matrix.shape[1] // (2 * self.context + 1)

    def then(self, matrix: np.ndarray) -> "FeaturePipeline":
        """This pipeline followed by a linear transform."""
        return replace(self, matrix=matrix @ self.matrix)

    def after(self, matrix: np.ndarray) -> "FeaturePipeline":
        """This pipeline on a linear transform of each frame."""
        return replace(self, matrix=(self.matrix.reshape(-1, self.input_dim) @ matrix).reshape(self.dim, -1))

    def apply(
        self, coefficients: np.ndarray, bounds: np.ndarray | None = None, speaker_bounds: np.ndarray | None = None
    ) -> np.ndarray:
        """Float32 frames for utterances laid end to end. By default there is one utterance, of one speaker."""
        whole = np.array([0, len(coefficients)])
        bounds = whole if bounds is None else bounds
        coefficients = np.asarray(coefficients, np.float32)
        if self.cmn == "utt":
            coefficients = remove_means(coefficients, bounds)
        elif self.cmn == "spk":
            coefficients = remove_means(coefficients, whole if speaker_bounds is None else speaker_bounds)
        if not len(coefficients):
            return np.empty((0, self.dim), np.float32)
        # With each utterance's edge frames repeated, a spliced frame is one run of memory.
        lengths = np.diff(bounds)
        lengths = lengths[lengths > 0]
        repeats, ends = np.ones(len(coefficients), np.int64), np.cumsum(lengths)
        repeats[ends - lengths] += self.context
        repeats[ends - 1] += self.context
        padded = np.repeat(coefficients, repeats, axis=0).ravel()
        windows = np.lib.stride_tricks.sliding_window_view(padded, self.matrix.shape[1])[:: self.input_dim]
        rows = np.arange(len(coefficients)) + np.repeat(2 * self.context * np.arange(len(lengths)), lengths)
        if np.array_equal(self.matrix, np.eye(self.dim)):
            return windows[rows]
        frames, matrix = np.empty((len(rows), self.dim), np.float32), self.matrix.T.astype(np.float32)
        for begin in range(0, len(frames), _BLOCK):
            np.matmul(windows[rows[begin : begin + _BLOCK]], matrix, out=frames[begin : begin + _BLOCK])
        return frames
