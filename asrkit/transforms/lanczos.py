"""A few leading eigenvectors of each of a run of similar matrices, several times faster than LAPACK's dense solver."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.linalg import eigh, eigh_tridiagonal

from asrkit.compiled import kernel

_TOLERANCE = 1e-6  # of a residual, as a share of the smallest wanted eigenvalue
_WIDEST_SPREAD = 300  # between wanted eigenvalues; past it, float32 blurs the small ones
_MORE_STEPS = 8


@kernel
def _extend(
    matrix: np.ndarray, basis: np.ndarray, diagonal: np.ndarray, below: np.ndarray, start: int, stop: int
) -> bool:
    """Take Lanczos steps `start` to `stop`, keeping the rows of `basis` orthonormal. False if the space runs out."""
    for step in range(start, stop):
        vector = matrix @ basis[step]
        diagonal[step] = vector @ basis[step]
        vector -= diagonal[step] * basis[step]
        if step:
            vector -= below[step - 1] * basis[step - 1]
        known = basis[: step + 1]
        vector -= (known @ vector) @ known
        below[step] = np.sqrt(vector @ vector)
        if not below[step] > 1e-4 * diagonal[: step + 1].max():
            return False
        basis[step + 1] = vector / below[step]
    return True


def _lanczos(matrix: np.ndarray, count: int, first_check: int, start: np.ndarray) -> tuple[np.ndarray, int] | None:
    """The eigenvectors and the steps taken, or None where the matrix is too small or too ill-conditioned."""
    most = 2 * len(matrix) // 3
    basis = np.empty((most + 1, len(matrix)), np.float32)
    basis[0] = start / np.linalg.norm(start)
    diagonal, below = np.empty((2, most), np.float32)
    done = 0
    for steps in range(first_check, most + 1, _MORE_STEPS):
        if not _extend(matrix, basis, diagonal, below, done, steps):
            break
        done = steps
        values, vectors = eigh_tridiagonal(diagonal[:steps], below[: steps - 1], check_finite=False)
        if below[steps - 1] * np.abs(vectors[-1, -count:]).max() <= _TOLERANCE * values[-count]:
            usable = values[-1] <= _WIDEST_SPREAD * values[-count]
            return (basis[:steps].T @ vectors[:, -count:], steps) if usable else None
    return None


def leading_eigenvectors(matrix: np.ndarray, scales: Iterable[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """Yield for each scale s the (n, count) leading eigenvectors of diag(s) M diag(s), the best last.

    M is positive semi-definite. Its leading eigenvalues must be distinct, as those of measured data are.
    """
    start = np.random.default_rng(0).standard_normal(len(matrix))
    single = matrix.astype(np.float32)
    steps = 3 * count
    for scale in scales:
        scaled = single * scale.astype(np.float32)
        scaled *= scale.astype(np.float32)[:, None]
        # The last matrix tells how many steps this one needs, which saves most tests of convergence.
        if solved := _lanczos(scaled, count, max(steps - 1, 2 * count), start):
            vectors, steps = solved
            yield vectors
        else:
            yield eigh(matrix * np.outer(scale, scale), subset_by_index=(len(matrix) - count, len(matrix) - 1))[1]
