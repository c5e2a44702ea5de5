"""Linear feature transforms. The scikit-learn estimators load on first use, as scikit-learn is slow to import."""

from importlib import import_module

_MODULES = {
    "HLDA": "estimators",
    "IntegratedHLDA": "estimators",
    "ManifoldHLDA": "estimators",
    "SmoothedLDE": "lde_estimator",
}
__all__ = ["HLDA", "IntegratedHLDA", "ManifoldHLDA", "SmoothedLDE"]


def __getattr__(name: str) -> type:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
