"""The penalty on projections that change quickly along time (Huang et al., "Smoothing Speech Trajectories")."""

import numpy as np

from asrkit.errors import AsrkitError

ORDERS = (0, 1, 2, 4)
_FEWEST_FRAMES = {0: 1, 1: 2, 2: 2, 4: 3}


def smoothness_penalty(order: int, n_frames: int, n_coefficients: int) -> np.ndarray:
    """R = kron(D'D, I), so that w'Rw is the squared derivative of w along time. Frames are concatenated whole.

    D is the identity for order 0, and the paper's equations 7, 6 and 8 for orders 1, 2 and 4.
    """
    if order not in ORDERS:
        raise AsrkitError(f"There is no smoothness penalty of order {order}. Choose one of {ORDERS}.")
    if n_frames < _FEWEST_FRAMES[order]:
        raise AsrkitError(
            f"Smoothing of order {order} needs at least {_FEWEST_FRAMES[order]} frames, but the input has {n_frames}. "
            "Splice more frames, or use order 0."
        )
    derivative = np.diff(np.eye(n_frames), n=(order + 1) // 2, axis=0)
    if order >= 2:
        # Equations 6 and 8 are the Gram matrices of the first and second differences, up to sign.
        derivative = derivative.T @ derivative
    return np.kron(derivative.T @ derivative, np.eye(n_coefficients))


def smooth_scatter(scatter: np.ndarray, gamma: float, order: int, n_frames: int) -> np.ndarray:
    """(1 - gamma) S + gamma R (equation 4), with R scaled to the trace of S. `scatter` is (..., n, n)."""
    if not 0 <= gamma <= 1:
        raise AsrkitError(f"The smoothing weight gamma is {gamma}. Give a value from 0 to 1.")
    if gamma == 0:
        return scatter
    n = scatter.shape[-1]
    if n_frames < 1 or n % n_frames:
        raise AsrkitError(f"{n} dimensions do not divide into {n_frames} frames. Give the number of frames spliced.")
    penalty = smoothness_penalty(order, n_frames, n // n_frames)
    scale = np.trace(scatter, axis1=-2, axis2=-1)[..., None, None] / np.trace(penalty)
    return (1 - gamma) * scatter + gamma * scale * penalty
