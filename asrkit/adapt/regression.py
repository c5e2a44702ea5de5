"""What MLLR needs to know of a model's Gaussians: their regressors, their classes and their neighbours."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asrkit.gmm.mixtures import Gmm
from asrkit.tree.tree import STATES

_RANK_TOLERANCE = 1e-6  # Of the largest eigenvalue. Frames are float32, so smaller ones are rounding.
_KERNEL_WIDTH = 0.5  # As a share of the means' root-mean-square distance from their centre.
_MAX_NEIGHBOURHOOD = 1000  # Gaussians. Solving for one takes time that is cubic in its size.


class Neighbourhood(NamedTuple):
    """Gaussians that lie close together, and how strongly a speaker's shifts of any two of them correlate."""

    members: np.ndarray
    correlations: np.ndarray  # (members, members) float32


@dataclass(frozen=True, eq=False)
class RegressionTree:
    """Classes of a model's Gaussians. Class 0 has them all, and a parent comes before its children."""

    gmm: Gmm
    members: list[np.ndarray]
    parents: list[int]

    @classmethod
    def build(cls, gmm: Gmm, depth: int) -> "RegressionTree":
        """Part silence from speech, then halve classes by their means while they can fix a transform."""
        points = _points(gmm)
        members, parents, levels = [np.arange(gmm.n_gaussians)], [-1], [0]
        for node, own in enumerate(members):
            if levels[node] == depth or (node and len(own) < 4 * gmm.dim):
                continue
            is_first = _bisect(points[own]) if node else gmm.pdf_of < STATES
            if 0 < is_first.sum() < len(own):
                members += [own[is_first], own[~is_first]]
                parents += [node] * 2
                levels += [levels[node] + 1] * 2
        return cls(gmm, members, parents)

    @cached_property
    def whitener(self) -> np.ndarray:
        """The affine map, (rank + 1, dim + 1), from a mean to white coordinates and a last 1.

        It drops the directions in which the means do not vary. So where frames are a projection to more dimensions
        than they came from, as in `integ`, the regression is the one that it would be before that projection.
        """
        gmm, shares = self.gmm, self.gmm.weights / self.gmm.weights.sum()
        points = _points(gmm, normalised=False)
        spreads, axes = np.linalg.eigh((shares * points.T) @ points)
        kept = spreads > _RANK_TOLERANCE * max(spreads[-1], 1)
        linear = (axes[:, kept] / np.sqrt(spreads[kept])).T / np.sqrt(shares @ gmm.variances)
        return np.vstack([np.column_stack([linear, -linear @ (shares @ gmm.means)]), np.eye(1, gmm.dim + 1, gmm.dim)])

    @cached_property
    def regressors(self) -> np.ndarray:
        """The means in those coordinates, (gaussians, rank + 1)."""
        return self.gmm.means @ self.whitener[:, :-1].T + self.whitener[:, -1]

    @cached_property
    def neighbourhoods(self) -> list[Neighbourhood]:
        """A partition of the Gaussians. Within a part, correlation falls with distance as a Gaussian kernel."""
        points = _points(self.gmm)
        pending, found = [np.arange(len(points))], []
        while pending:
            own = pending.pop()
            if len(own) > _MAX_NEIGHBOURHOOD:
                is_first = _bisect(points[own])
                if is_first.all() or not is_first.any():
                    is_first = np.arange(len(own)) < len(own) // 2
                pending += [own[is_first], own[~is_first]]
                continue
            products = points[own] @ points[own].T
            distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
            # The floor keeps float32 products clear of subnormal numbers, which are slow.
            exponents = np.maximum(-distances / (2 * _KERNEL_WIDTH**2), -20)
            found.append(Neighbourhood(own, np.exp(exponents, dtype=np.float32)))
        return found


def _points(gmm: Gmm, normalised: bool = True) -> np.ndarray:
    """Centred means in units of the mean standard deviation. If `normalised`, their mean square length is 1."""
    shares = gmm.weights / gmm.weights.sum()
    points = (gmm.means - shares @ gmm.means) / np.sqrt(shares @ gmm.variances)
    if normalised:
        points /= max(np.sqrt(shares @ (points**2).sum(axis=1)), 1e-6)
    return points


def _bisect(points: np.ndarray) -> np.ndarray:
    """Two-means, from a cut across the main axis."""
    points = points - points.mean(axis=0)
    side = points @ np.linalg.eigh(points.T @ points)[1][:, -1] > 0
    for _ in range(5 if 0 < side.sum() < len(side) else 0):
        first, second = points[side].mean(axis=0), points[~side].mean(axis=0)
        side = (points - (first + second) / 2) @ (first - second) > 0
    return side
