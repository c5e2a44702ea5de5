"""Transforms as values: what each is estimated from, and the LDA and HLDA families."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from msgspec.structs import replace

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.transforms.hlda import (
    Estimate,
    default_dim,
    estimate_hlda,
    estimate_lda,
    estimate_mllt,
    integrated_hlda_dim,
)
from asrkit.transforms.hlda_config import ENVIRONMENT_DIM, KALDI_DIM, HldaConfig
from asrkit.transforms.stats import ClassStats, PooledStats


class Optimisation(NamedTuple):
    """How one search for a transform went. Objectives are log-likelihoods per frame."""

    name: str
    start: float
    objective: float
    iterations: int
    converged: bool

    @classmethod
    def of(cls, name: str, estimate: Estimate) -> "Optimisation":
        history = estimate.objective
        return cls(name, float(history[0]), float(history[-1]), len(history) - 1, bool(estimate.converged))

    def __str__(self) -> str:
        if not self.iterations:
            return f"{self.name}: objective {self.objective:.3f} per frame, in closed form."
        ending = "." if self.converged else ", and has not converged. Raise `iterations`."
        return (
            f"{self.name}: objective {self.objective:.3f} per frame, a gain of {self.objective - self.start:.3f} in "
            f"{self.iterations} iterations{ending}"
        )


@dataclass(frozen=True)
class FittedTransform:
    """A matrix (rows, input dimension), the searches that gave it, and any rows set aside for environments."""

    matrix: np.ndarray
    optimisations: Sequence[Optimisation] = ()
    environment: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))


class FrameSample(NamedTuple):
    """Frames (n, dim), with each one's class and speaker as numbers."""

    frames: np.ndarray
    classes: np.ndarray
    speakers: np.ndarray


class LabelledFrames(Protocol):
    """Frames with a class each, such as an HMM state, in whatever form a transform needs them."""

    dim: int
    n_spliced: int  # How many frames lie side by side in one row.
    seed: int
    jobs: Any

    def class_stats(self, rows: np.ndarray | None = None) -> ClassStats:
        """Each class's covariance, after projection on `rows` if they are given."""

    def pooled_stats(self) -> ClassStats | PooledStats:
        """At least the classes' means and their pooled covariance."""

    def environment_stats(self, kind: str) -> ClassStats:
        """The same frames by speaker, or by another kind of environment."""

    def sample(self, most: int) -> FrameSample:
        """Evenly spread frames."""

    def estimate(self, part: "Transform") -> FittedTransform:
        """Another transform of these frames, which may be known already."""


class Transform:
    """A linear transform of frames, before it is estimated. Subclass this and write `estimate`."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def sized(self, input_dim: int) -> Self:
        """With the sizes that were left open filled in, for frames of this width."""
        return self

    def covariance_dim(self, input_dim: int) -> int:
        """The width of the covariance that it needs for each class, which limits the number of classes."""
        return input_dim

    def environment_kinds(self) -> Sequence[str]:
        return ()

    def estimate(self, data: LabelledFrames) -> FittedTransform:
        raise NotImplementedError


def check_rows(name: str, rows: int, input_dim: int) -> None:
    if rows > input_dim:
        raise AsrkitError(f"{name} is set to take {rows} rows, but the frames have only {input_dim}. Ask for fewer.")


def followed_by_mllt(fitted: FittedTransform, data: LabelledFrames, config: HldaConfig) -> FittedTransform:
    """The same subspace, turned to suit diagonal Gaussians."""
    mllt = estimate_mllt(data.class_stats(fitted.matrix), config)
    return FittedTransform(mllt.matrix @ fitted.matrix, [*fitted.optimisations, Optimisation.of("MLLT", mllt)])


class Mllt(Config, Transform, frozen=True):
    """The square transform that suits diagonal Gaussians."""

    config: HldaConfig = HldaConfig()

    def estimate(self, data: LabelledFrames) -> FittedTransform:
        mllt = estimate_mllt(data.class_stats(), self.config)
        return FittedTransform(mllt.matrix, [Optimisation.of("MLLT", mllt)])


class Lda(Config, Transform, frozen=True):
    """Linear discriminant analysis. A `dim` of 0 keeps `usual_dim` rows, or all if there are fewer."""

    dim: int = 0
    config: HldaConfig = HldaConfig()
    usual_dim: int = KALDI_DIM

    def sized(self, input_dim: int) -> Self:
        check_rows(self.name, self.dim, input_dim)
        return replace(self, dim=self.dim or min(self.usual_dim, input_dim))

    def covariance_dim(self, input_dim: int) -> int:
        return self.dim

    def estimate(self, data: LabelledFrames) -> FittedTransform:
        lda = estimate_lda(data.pooled_stats(), self.dim, self.config, data.n_spliced)
        return FittedTransform(lda.matrix, [Optimisation.of("LDA", lda)])


class LdaMllt(Lda, frozen=True):
    """LDA, then MLLT."""

    @property
    def name(self) -> str:
        return "lda-mllt"

    def estimate(self, data: LabelledFrames) -> FittedTransform:
        return followed_by_mllt(super().estimate(data), data, self.config)


class Hlda(Config, Transform, frozen=True):
    """HLDA or, with `environments`, Manifold HLDA.

    A `dim` of 0 keeps the paper's share of the rows, up to 40. By default each environment takes three rows, or a
    quarter of them if that is fewer.
    """

    dim: int = 0
    config: HldaConfig = HldaConfig()
    environments: tuple[str, ...] = ()
    environment_dims: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return "mhlda" if self.environments else "hlda"

    def sized(self, input_dim: int) -> Self:
        usual = min(ENVIRONMENT_DIM, max(1, input_dim // 4))
        environment_dims = self.environment_dims or (usual,) * len(self.environments)
        dim = self.dim or min(KALDI_DIM, default_dim(input_dim, sum(environment_dims)))
        check_rows(self.name, dim + sum(environment_dims), input_dim)
        return replace(self, dim=dim, environment_dims=environment_dims)

    @property
    def form(self) -> str:
        return self.config.form

    def with_form(self, form: str) -> Self:
        return replace(self, config=replace(self.config, form=form))

    def environment_kinds(self) -> Sequence[str]:
        return self.environments

    def estimate(self, data: LabelledFrames) -> FittedTransform:
        blocks = list(zip(map(data.environment_stats, self.environments), self.environment_dims, strict=True))
        estimate = estimate_hlda(data.class_stats(), self.dim, self.config, blocks, data.n_spliced)
        name = "Manifold HLDA" if self.environments else "HLDA"
        if self.form == "full":
            name += " with full covariances"  # Their objective is higher, and does not compare with the diagonal one.
        return FittedTransform(estimate.matrix, [Optimisation.of(name, estimate)], estimate.environment)


class Integration(Config, Transform, frozen=True):
    """HLDA's rows above Manifold HLDA's. With a `plain_dim` of 0, HLDA also keeps as many as that sets aside."""

    manifold: Hlda
    plain_dim: int = 0

    @property
    def name(self) -> str:
        return "integ"

    def sized(self, input_dim: int) -> Self:
        manifold = self.manifold.sized(input_dim)
        plain_dim = self.plain_dim or integrated_hlda_dim(manifold.dim, sum(manifold.environment_dims))
        check_rows(self.name, plain_dim, input_dim)
        return replace(self, manifold=manifold, plain_dim=plain_dim)

    @property
    def form(self) -> str:
        return self.manifold.form

    def with_form(self, form: str) -> Self:
        return replace(self, manifold=self.manifold.with_form(form))

    def environment_kinds(self) -> Sequence[str]:
        return self.manifold.environments

    def estimate(self, data: LabelledFrames) -> FittedTransform:
        plain, manifold = data.estimate(Hlda(self.plain_dim, self.manifold.config)), data.estimate(self.manifold)
        return FittedTransform(
            np.vstack([plain.matrix, manifold.matrix]), [*plain.optimisations, *manifold.optimisations]
        )
