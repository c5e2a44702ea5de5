"""Vocal-tract length normalisation as a choice among a few affine transforms of the frames."""

import numpy as np

from asrkit.transforms.stats import ClassStats


def estimate_warp(paired: ClassStats) -> np.ndarray:
    """The (dim, dim + 1) transform that best imitates a frequency warp, from frames beside their warped copies.

    It is a rotation after whitening, so it keeps the mean and covariance, and warps compare without a Jacobian.
    """
    dim = paired.dim // 2
    covariance, mean = paired.within_covariance(), paired.means[0, :dim]
    root = np.linalg.cholesky(covariance[:dim, :dim])
    whitener = np.linalg.inv(root)
    left, _, right = np.linalg.svd(whitener @ covariance[dim:, :dim] @ whitener.T)
    linear = root @ left @ right @ whitener
    return np.column_stack([linear, mean - linear @ mean])


def choose_warp(frames: np.ndarray, expected: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """The transform under which the frames are likeliest. `expected` is as for `estimate_fmllr`."""
    dim = frames.shape[1]
    warped = (frames @ warp[:, :-1].T + warp[:, -1] for warp in warps)
    return warps[np.argmax([np.vdot(y, expected[:, :dim] - 0.5 * expected[:, dim:-1] * y) for y in warped])]
