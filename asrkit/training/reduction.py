"""Reducing wide frames by principal component analysis."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.io.files import load_arrays, save_arrays
from asrkit.model.acoustic import FORMAT_VERSION
from asrkit.model.shards import read_coefficients
from asrkit.training.training_set import TrainingSet

_FRAMES_PER_COMPONENT = 10
_RANK_TOLERANCE = 1e-4  # Of the median variance. Layer normalisation leaves one direction with none.
_SAMPLE_FRAMES = 30_000


def principal_components(blocks: Sequence[np.ndarray], dim: int) -> np.ndarray:
    """The affine transform, offset last, to the leading components of the blocks' rows, each with unit variance."""
    frames = np.concatenate(blocks, dtype=np.float32)
    mean = frames.mean(axis=0, dtype=np.float64)
    frames -= mean.astype(np.float32)
    variances, vectors = np.linalg.eigh((frames.T @ frames).astype(np.float64) / len(frames))
    variances, vectors = variances[::-1], vectors[:, ::-1]
    rank = int((variances > _RANK_TOLERANCE * abs(np.median(variances[: len(frames)]))).sum())
    if not (dim := min(dim, rank, len(frames) // _FRAMES_PER_COMPONENT)):
        raise AsrkitError("The training speech is too short, or does not vary, so it cannot be reduced. Add more.")
    rows = vectors[:, :dim].T / np.sqrt(variances[:dim, None])
    return np.column_stack([rows, -rows @ mean]).astype(np.float32)


def principal_rows(data: TrainingSet, dim: int) -> np.ndarray:
    """The PCA of a sample of the training frames, with no offset, as a step."""

    def make(folder: Path) -> None:
        step = 1 + data.speech.n_frames // _SAMPLE_FRAMES
        # The copy lets go of the rest of the utterance.
        blocks = [read_coefficients([clip])[::step].copy() for clip in data.speech.clips]
        save_arrays(folder / "transform.npz", FORMAT_VERSION, {"matrix": principal_components(blocks, dim)[:, :-1]})

    step = data.space.step("pca", [data.speech.audio_key, dim], make)
    return load_arrays(step.folder / "transform.npz", FORMAT_VERSION)["matrix"]
