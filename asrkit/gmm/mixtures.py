"""A set of diagonal Gaussian mixtures, one for each pdf."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from asrkit.gmm.likelihood import GROUP, PackedGmm


@dataclass(frozen=True, eq=False)
class Gmm:
    """Pdf p owns the Gaussians `starts[p]:starts[p + 1]`."""

    starts: np.ndarray  # (pdfs + 1,)
    weights: np.ndarray  # (gaussians,)
    means: np.ndarray  # (gaussians, dim)
    variances: np.ndarray  # (gaussians, dim)

    @classmethod
    def flat(cls, n_pdfs: int, dim: int) -> "Gmm":
        """One standard Gaussian for each pdf."""
        return cls(np.arange(n_pdfs + 1), np.ones(n_pdfs), np.zeros((n_pdfs, dim)), np.ones((n_pdfs, dim)))

    @property
    def n_pdfs(self) -> int:
        return len(self.starts) - 1

    @property
    def n_gaussians(self) -> int:
        return len(self.weights)

    @property
    def dim(self) -> int:
        return self.means.shape[1]

    @cached_property
    def pdf_of(self) -> np.ndarray:
        """Each Gaussian's pdf."""
        return np.repeat(np.arange(self.n_pdfs), np.diff(self.starts))

    def sum_by_pdf(self, values: np.ndarray) -> np.ndarray:
        """Add up rows that belong to Gaussians."""
        return np.add.reduceat(values, self.starts[:-1], axis=0)

    def in_single_precision(self) -> "Gmm":
        """As exact as the kernels need, and half as much to send to a cluster's workers."""
        return Gmm(self.starts, *(each.astype(np.float32) for each in (self.weights, self.means, self.variances)))

    def sketch(self) -> "Gmm":
        """A single mixture, whose unweighted Gaussian p has the mean and variance of pdf p."""
        weights = self.weights[:, None]
        means = self.sum_by_pdf(weights * self.means)
        variances = self.sum_by_pdf(weights * (self.variances + (self.means - means[self.pdf_of]) ** 2))
        return Gmm(np.array([0, self.n_pdfs]), np.ones(self.n_pdfs), means, variances)

    @cached_property
    def packed(self) -> PackedGmm:
        groups = -(-np.diff(self.starts) // GROUP)
        first_group = np.concatenate([[0], np.cumsum(groups)])
        slots = np.arange(self.n_gaussians) + (first_group * GROUP - self.starts)[self.pdf_of]
        constants = np.full(first_group[-1] * GROUP, 1e30, np.float32)
        constants[slots] = 0.5 * np.log(2 * np.pi * self.variances).sum(axis=1) - np.log(self.weights)
        scales = np.sqrt(0.5 / self.variances)
        terms = np.zeros((first_group[-1], self.dim, 2, GROUP), np.float32)
        terms[slots // GROUP, :, 0, slots % GROUP] = scales
        terms[slots // GROUP, :, 1, slots % GROUP] = -self.means * scales
        starts = self.starts.astype(np.int64)
        return PackedGmm(first_group, starts, constants, terms.ravel(), self.dim, int(groups.max()) * GROUP)
