"""asrkit: GMM-HMM speech recognition with discriminant feature transforms."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asrkit.api import Example, adapt_models, align, compute_features, train_monophones, transcribe
    from asrkit.errors import AsrkitError
    from asrkit.features.mfcc import MfccConfig
    from asrkit.model.train import TrainConfig
    from asrkit.recognizer import Recognizer
    from asrkit.scoring import compare, score

__version__ = "0.1.0"
__all__ = [
    "AsrkitError",
    "Example",
    "MfccConfig",
    "Recognizer",
    "TrainConfig",
    "adapt_models",
    "align",
    "compare",
    "compute_features",
    "score",
    "train_monophones",
    "transcribe",
]
_HOMES = {"AsrkitError": "errors", "compare": "scoring", "score": "scoring"}


def __getattr__(name: str) -> object:
    """Import the API on first use, as it loads NumPy and numba."""
    if name not in __all__:
        raise AttributeError(f"module 'asrkit' has no attribute {name!r}")
    return getattr(import_module(f"asrkit.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
