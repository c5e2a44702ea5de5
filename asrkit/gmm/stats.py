"""Sufficient statistics of mixtures, gathered from frames that are assigned to pdfs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrkit.gmm.likelihood import spread_posteriors
from asrkit.gmm.mixtures import Gmm

_NO_MOMENTS, _NO_TABLE = np.zeros((0, 0)), np.zeros((0, 0), np.float32)


class Assignment(NamedTuple):
    """Weighted pairs of frame and pdf, in order of pdf."""

    rows: np.ndarray
    weights: np.ndarray
    pdf_bounds: np.ndarray

    @classmethod
    def of(
        cls, pdfs: np.ndarray, n_pdfs: int, rows: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> "Assignment":
        """By default frame t belongs wholly to `pdfs[t]`. A pdf of -1 leaves its frame out."""
        # A stable sort of 16-bit keys is a radix sort.
        order = np.argsort(pdfs.astype(np.int16) if n_pdfs < 2**15 else pdfs, kind="stable")
        bounds = np.cumsum(np.bincount(pdfs + 1, minlength=n_pdfs + 1))
        weights = np.ones(len(order), np.float32) if weights is None else weights[order].astype(np.float32)
        return cls((order if rows is None else rows[order]).astype(np.int32), weights, bounds)


@dataclass
class GmmStats:
    """Each Gaussian's weighted sums of x, x^2 and 1, side by side in one row."""

    moments: np.ndarray  # (gaussians, 2 dim + 1)
    log_likelihood: float = 0.0

    def __add__(self, other: "GmmStats") -> "GmmStats":
        return GmmStats(self.moments + other.moments, self.log_likelihood + other.log_likelihood)

    @property
    def counts(self) -> np.ndarray:
        return self.moments[:, -1]


def split_moments(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sums, the sums of squares and the counts (as a column) of rows of moments."""
    dim = moments.shape[-1] // 2
    return moments[..., :dim], moments[..., dim:-1], moments[..., -1:]


def mean_and_variance(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Gaussians that rows of moments describe. An empty row gives zeros."""
    sums, squares, counts = split_moments(moments)
    counts = np.maximum(counts, 1e-10)
    means = sums / counts
    return means, np.maximum(squares / counts - means**2, 0)


def accumulate(gmm: Gmm, frames: np.ndarray, assignment: Assignment) -> GmmStats:
    """The E step: statistics of float32 frames, (frames, dim)."""
    moments = np.zeros((gmm.n_gaussians, 2 * gmm.dim + 1))
    return GmmStats(moments, spread_posteriors(gmm.packed, frames, *assignment, moments, _NO_TABLE, _NO_TABLE))


def expect(gmm: Gmm, frames: np.ndarray, assignment: Assignment, table: np.ndarray) -> np.ndarray:
    """For each frame, the posterior-weighted sum of the Gaussians' rows of a table, in float32."""
    expected = np.zeros((len(frames), table.shape[1]), np.float32)
    spread_posteriors(gmm.packed, frames, *assignment, _NO_MOMENTS, np.ascontiguousarray(table, np.float32), expected)
    return expected
