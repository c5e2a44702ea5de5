"""The phone-pair study of "Smoothing Speech Trajectories by Regularization"."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asrkit.phone_pairs.config import PhonePairsConfig
    from asrkit.phone_pairs.study import run_study
    from asrkit.phone_pairs.tokens import Tokens, collect_tokens

__all__ = ["PhonePairsConfig", "Tokens", "collect_tokens", "run_study"]
_MODULES = {"PhonePairsConfig": "config", "Tokens": "tokens", "collect_tokens": "tokens", "run_study": "study"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading settings does not load numba and SciPy."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
