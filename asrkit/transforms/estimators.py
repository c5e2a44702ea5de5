"""HLDA, Manifold HLDA and their integration as scikit-learn transformers."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from asrkit.errors import AsrkitError
from asrkit.transforms.hlda import Estimate, default_dim, estimate_hlda, integrate, integrated_hlda_dim, whitening
from asrkit.transforms.hlda_config import ENVIRONMENT_DIM, HldaConfig
from asrkit.transforms.named_stats import NamedStats

_DEFAULTS = HldaConfig()
_FLOATS = [np.float64, np.float32]
_MAX_KEPT_BYTES = 32_000_000


class _Solution(NamedTuple):
    components: np.ndarray
    environment: np.ndarray
    objective: list[float]
    converged: bool


class HLDA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Heteroscedastic LDA: the subspace in which classes differ most, in mean or in covariance.

    `n_components` defaults to one fewer than the classes, and at most 12/13 of the data's rank. `splice_frames`
    is the number of frames concatenated in a sample. The other parameters are those of `HldaConfig`.

    Once fitted it has `components_` (n_components x n_features), `mean_`, `objective_` (the log-likelihood per
    sample at each iteration), `n_iter_` and `converged_`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        form: str = _DEFAULTS.form,
        start: str = _DEFAULTS.start,
        mllt: bool = _DEFAULTS.mllt,
        shrinkage: float = _DEFAULTS.shrinkage,
        smoothing: float = _DEFAULTS.smoothing,
        iterations: int = _DEFAULTS.iterations,
        tolerance: float | str = _DEFAULTS.tolerance,
        smoothness: float = _DEFAULTS.smoothness,
        smoothness_order: int = _DEFAULTS.smoothness_order,
        splice_frames: int = 1,
    ) -> None:
        self.n_components = n_components
        self.form = form
        self.start = start
        self.mllt = mllt
        self.shrinkage = shrinkage
        self.smoothing = smoothing
        self.iterations = iterations
        self.tolerance = tolerance
        self.smoothness = smoothness
        self.smoothness_order = smoothness_order
        self.splice_frames = splice_frames

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, environment: ArrayLike | None = None) -> Self:
        """Estimate the transform. `environment` has a label for each sample, or a column of them for each kind.

        Plain HLDA ignores `environment`, so that the three estimators can take each other's place.
        Statistics of over 32 MB are dropped afterwards, and `partial_fit` cannot then add to them.
        """
        self._accumulate(X, y, environment, reset=True)
        self._solution()
        if sum(named.stats.scatter.nbytes for named in self.stats_) > _MAX_KEPT_BYTES:
            self.forget_stats()
        return self

    def partial_fit(self, X: ArrayLike, y: ArrayLike, environment: ArrayLike | None = None) -> Self:
        """Add a batch, which may bring new classes and environments. The transform is estimated when next used."""
        self._accumulate(X, y, environment, reset=not hasattr(self, "stats_"))
        return self

    def forget_stats(self) -> Self:
        """Keep the transform alone, without the statistics that only `partial_fit` needs."""
        self._solution()
        self.stats_: list[NamedStats] = []
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Remove the training mean and project. Each output has unit variance within the training classes."""
        check_is_fitted(self)
        samples = validate_data(self, X, dtype=_FLOATS, reset=False)
        return ((samples - self.mean_) @ self.components_.T).astype(samples.dtype, copy=False)

    @property
    def components_(self) -> np.ndarray:
        return self._solution().components

    @property
    def objective_(self) -> list[float]:
        return self._solution().objective

    @property
    def n_iter_(self) -> int:
        return len(self.objective_) - 1

    @property
    def converged_(self) -> bool:
        return self._solution().converged

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _accumulate(self, X: ArrayLike, y: ArrayLike, environment: ArrayLike | None, reset: bool) -> None:
        samples, labels = validate_data(self, X, y, dtype=_FLOATS, reset=reset)
        check_classification_targets(labels)
        if not reset and not self.stats_:
            raise AsrkitError(
                "The statistics of earlier samples were dropped, to save memory. Pass every batch to partial_fit, "
                "the first too."
            )
        columns = [labels, *self._environment_columns(environment, labels)]
        stats = [NamedStats.of(samples, column.tolist()) for column in columns]
        if not reset:
            if len(stats) != len(self.stats_):
                raise AsrkitError(
                    f"This batch has {len(stats) - 1} kinds of environment and earlier ones had "
                    f"{len(self.stats_) - 1}. Give the same kinds with every batch."
                )
            stats = [old + new for old, new in zip(self.stats_, stats, strict=True)]
        self.stats_ = stats
        self.mean_ = stats[0].stats.sums.sum(axis=0) / stats[0].stats.counts.sum()
        self._solved: _Solution | None = None

    def _environment_columns(self, environment: ArrayLike | None, labels: np.ndarray) -> list[np.ndarray]:
        return []

    def _solution(self) -> _Solution:
        check_is_fitted(self)
        if self._solved is None:
            components, estimate = self._solve(len(whitening(self.stats_[0].stats)))
            self._solved = _Solution(
                components.copy(), estimate.environment.copy(), estimate.objective, estimate.converged
            )
            if not estimate.converged:
                message = f"The search had not converged after {self.iterations} iterations. Raise `iterations`."
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self._solved

    def _solve(self, rank: int) -> tuple[np.ndarray, Estimate]:
        estimate = self._estimate(self.n_components, [], rank)
        return estimate.matrix, estimate

    def _estimate(self, dim: int | None, environment_dims: list[int], rank: int) -> Estimate:
        classes, *environments = (named.stats for named in self.stats_)
        if dim is None:
            dim = max(1, min(classes.n_classes - 1, default_dim(rank, sum(environment_dims))))
        settings: dict[str, Any] = {name: getattr(self, name) for name in HldaConfig.__struct_fields__}
        blocks = list(zip(environments, environment_dims, strict=False))
        return estimate_hlda(classes, dim, HldaConfig(**settings), blocks, self.splice_frames)


class ManifoldHLDA(HLDA):
    """HLDA that sets aside the directions in which known environments (speakers, rooms, sites) differ.

    `n_environment_components` is how many to set aside: one number, or one for each kind of environment. The
    default is 3, or fewer where there are few environments or features. The rows are `environment_components_`.
    """

    __metadata_request__fit: ClassVar = {"environment": True}
    __metadata_request__partial_fit: ClassVar = {"environment": True}

    def __init__(
        self,
        n_components: int | None = None,
        n_environment_components: int | tuple[int, ...] | None = None,
        *,
        form: str = _DEFAULTS.form,
        start: str = _DEFAULTS.start,
        mllt: bool = _DEFAULTS.mllt,
        shrinkage: float = _DEFAULTS.shrinkage,
        smoothing: float = _DEFAULTS.smoothing,
        iterations: int = _DEFAULTS.iterations,
        tolerance: float | str = _DEFAULTS.tolerance,
        smoothness: float = _DEFAULTS.smoothness,
        smoothness_order: int = _DEFAULTS.smoothness_order,
        splice_frames: int = 1,
    ) -> None:
        super().__init__(
            n_components,
            form=form,
            start=start,
            mllt=mllt,
            shrinkage=shrinkage,
            smoothing=smoothing,
            iterations=iterations,
            tolerance=tolerance,
            smoothness=smoothness,
            smoothness_order=smoothness_order,
            splice_frames=splice_frames,
        )
        self.n_environment_components = n_environment_components

    @property
    def environment_components_(self) -> np.ndarray:
        return self._solution().environment

    def _environment_columns(self, environment: ArrayLike | None, labels: np.ndarray) -> list[np.ndarray]:
        if environment is None:
            warnings.warn("No environment was passed to fit, so nothing is set aside, as in plain HLDA.", stacklevel=4)
            return []
        table = check_array(environment, dtype=None, ensure_2d=False, input_name="environment")
        check_consistent_length(table, labels)
        return list(table.reshape(len(table), -1).T)

    def _environment_dims(self, rank: int) -> list[int]:
        kinds, wanted = self.stats_[1:], self.n_environment_components
        if wanted is None or not kinds:
            # Environments share a quarter of the directions, and always leave room for the useful ones.
            share = min(max(len(kinds), rank // 4), max(0, rank - (self.n_components or 1))) // max(1, len(kinds))
            return [min(ENVIRONMENT_DIM, len(kind.names) - 1, share) for kind in kinds]
        dims = np.atleast_1d(wanted).tolist()
        if len(dims) not in (1, len(kinds)):
            raise AsrkitError(
                f"n_environment_components has {len(dims)} numbers for {len(kinds)} kinds of environment."
            )
        return dims * (len(kinds) // len(dims))

    def _solve(self, rank: int) -> tuple[np.ndarray, Estimate]:
        estimate = self._estimate(self.n_components, self._environment_dims(rank), rank)
        return estimate.matrix, estimate


class IntegratedHLDA(ManifoldHLDA):
    """The outputs of HLDA and then those of Manifold HLDA, which may outnumber the features.

    `n_components` is the Manifold HLDA's; the HLDA also keeps as many as that sets aside, like the paper's 36 + 33.
    `objective_` is the Manifold HLDA's.
    """

    def _solve(self, rank: int) -> tuple[np.ndarray, Estimate]:
        manifold = super()._solve(rank)[1]
        plain = self._estimate(integrated_hlda_dim(len(manifold.matrix), len(manifold.environment)), [], rank)
        return integrate(plain, manifold), replace(manifold, converged=plain.converged and manifold.converged)
