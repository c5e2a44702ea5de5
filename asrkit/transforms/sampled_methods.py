"""Transforms that are estimated from a sample of frames: smoothed LDE, and a user's scikit-learn transformer."""

import inspect
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.transforms.hlda_config import KALDI_DIM, HldaConfig
from asrkit.transforms.lde import estimate_lde
from asrkit.transforms.lde_config import LdeConfig
from asrkit.transforms.methods import (
    FittedTransform,
    LabelledFrames,
    Transform,
    check_rows,
    followed_by_mllt,
)

_SAMPLE_FRAMES, _TYPICAL_CLASSES = 100_000, 50
_CHECKED_FRAMES, _LINEARITY_TOLERANCE = 1000, 1e-3


class SmoothedLde(Config, Transform, frozen=True):
    """Smoothed LDE, then MLLT. A `dim` of 0 keeps 40 rows, or all if there are fewer."""

    dim: int = 0
    config: LdeConfig = LdeConfig()
    mllt: HldaConfig = HldaConfig()

    @property
    def name(self) -> str:
        return "slde"

    def sized(self, input_dim: int) -> Self:
        check_rows(self.name, self.dim, input_dim)
        return replace(self, dim=self.dim or min(KALDI_DIM, input_dim))

    def covariance_dim(self, input_dim: int) -> int:
        return self.dim

    def estimate(self, data: LabelledFrames) -> FittedTransform:
        # The sample grows with `tokens_per_class`, which would otherwise have no effect past a point.
        sample = data.sample(max(_SAMPLE_FRAMES, _TYPICAL_CLASSES * self.config.tokens_per_class))
        config = replace(self.config, seed=self.config.seed + data.seed)
        rows = estimate_lde(sample.frames, sample.classes, self.dim, config, data.n_spliced, data.jobs)
        return followed_by_mllt(FittedTransform(rows), data, self.mllt)


class ScikitLearnTransform(Config, Transform, frozen=True):
    """Any object with `fit(X, y)` and a linear `transform(X)`. Its offset is dropped, as means absorb it.

    It is fitted on a copy. A `fit` that takes `environment` gets the speakers, and an unset `random_state` the seed.
    """

    estimator: Any

    @property
    def name(self) -> str:
        return type(self.estimator).__name__.lower()

    def estimate(self, data: LabelledFrames) -> FittedTransform:
        from sklearn.base import clone

        sample, estimator = data.sample(_SAMPLE_FRAMES), clone(self.estimator, safe=False)
        frames = sample.frames.astype(np.float64)
        if hasattr(estimator, "get_params"):
            parameters = estimator.get_params()
            unset = [name for name in parameters if name.endswith("random_state") and parameters[name] is None]
            estimator.set_params(**dict.fromkeys(unset, data.seed))
        if "environment" in inspect.signature(estimator.fit).parameters:
            estimator.fit(frames, sample.classes, environment=sample.speakers)
        else:
            estimator.fit(frames, sample.classes)
        return FittedTransform(self._matrix_of(estimator, frames[:: 1 + len(frames) // _CHECKED_FRAMES]))

    def _matrix_of(self, estimator: Any, frames: np.ndarray) -> np.ndarray:
        """Probe along each axis, then check on real frames that the matrix does what the estimator does."""
        mean, steps = frames.mean(axis=0), frames.std(axis=0) + 1e-6
        outputs = np.asarray(estimator.transform(np.vstack([mean, mean + np.diag(steps), frames])), np.float64)
        probed, transformed = np.split(outputs[1:] - outputs[0], [len(mean)])
        matrix = (probed / steps[:, None]).T
        if not np.abs((frames - mean) @ matrix.T - transformed).max() <= _LINEARITY_TOLERANCE * transformed.std():
            raise AsrkitError(
                f"{type(self.estimator).__name__} is not linear, so it cannot be a model's matrix. Apply it in a front "
                "end of your own instead."
            )
        return matrix


def as_transform(transform: Any) -> Transform:
    """A `Transform` as it is, and a scikit-learn transformer as one."""
    if isinstance(transform, Transform):
        return transform
    if isinstance(transform, type) or not (hasattr(transform, "fit") and hasattr(transform, "transform")):
        raise AsrkitError(f"{transform!r} is not a transform. Give an object with `fit` and `transform`, as PCA(20).")
    return ScikitLearnTransform(transform)
