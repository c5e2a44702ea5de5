"""Smoothed LDE as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from asrkit.jobs import Jobs
from asrkit.transforms.lde import estimate_lde
from asrkit.transforms.lde_config import LdeConfig, lde_config_for

_DEFAULTS = LdeConfig()


class SmoothedLDE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Locally Discriminant Embedding whose projections are smooth along time.

    Each row of X is `n_frames` whole frames, oldest first. `n_components=None` keeps up to 10 dimensions.
    `order=None` is `LdeConfig`'s order, or 0 for fewer than three frames. `n_jobs=None` uses every core.
    `LdeConfig` describes the rest.

    After `fit`, `components_` is the (n_components, n_features) matrix, and `transform` gives X @ components_.T.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_frames: int = 1,
        order: int | None = None,
        gamma: float = _DEFAULTS.gamma,
        within_neighbours: int = _DEFAULTS.within_neighbours,
        between_neighbours: int = _DEFAULTS.between_neighbours,
        tokens_per_class: int = _DEFAULTS.tokens_per_class,
        partition_size: int = _DEFAULTS.partition_size,
        seed: int = _DEFAULTS.seed,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_frames = n_frames
        self.order = order
        self.gamma = gamma
        self.within_neighbours = within_neighbours
        self.between_neighbours = between_neighbours
        self.tokens_per_class = tokens_per_class
        self.partition_size = partition_size
        self.seed = seed
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Estimate the projection from tokens X (n_samples, n_features) and their classes y."""
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(y)
        # A parameter search passes NumPy scalars, which `tolist` makes plain.
        settings = {name: np.asarray(getattr(self, name)).tolist() for name in LdeConfig.__struct_fields__}
        dim = min(10, X.shape[1]) if self.n_components is None else self.n_components
        jobs = Jobs(None if self.n_jobs == -1 else self.n_jobs)
        self.components_ = estimate_lde(X, y, dim, lde_config_for(self.n_frames, settings), self.n_frames, jobs)
        self._n_features_out = dim
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Project X to (n_samples, n_components)."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=[np.float64, np.float32])
        return X @ self.components_.T.astype(X.dtype)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
