"""asrkit: GMM-HMM speech recognition with discriminant feature transforms."""
# ruff: noqa: F401  Type checkers read these imports, as they cannot follow `__getattr__`.

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asrkit.api.models import Example, adapt_models, align, compute_features, train_monophones, transcribe
    from asrkit.api.training import preset, run_experiment, train
    from asrkit.decode.decoder import DecodeConfig
    from asrkit.errors import AsrkitError
    from asrkit.features.encoder import EncoderFrontEnd
    from asrkit.features.front_end import FrontEnd, StoredFeatures
    from asrkit.features.mfcc import MfccConfig
    from asrkit.features.perturbation import Perturbation
    from asrkit.features.registry import register_front_end
    from asrkit.hmm.lattice import WordLattice
    from asrkit.lang.lexicon import Pronunciation
    from asrkit.model.train import TrainConfig
    from asrkit.recipe.settings import Settings
    from asrkit.recognizer import Recognizer
    from asrkit.scoring import Comparison, Counts, Score, compare, score
    from asrkit.steps.recordings import Alternative, Span, Transcript
    from asrkit.systems.names import register_transform
    from asrkit.systems.system import Fmllr, Mllr, Mmi, Sat, System, TreeConfig, Vtln
    from asrkit.transforms.methods import FittedTransform, Transform

__version__ = "0.2.0"
_NAMES_BY_MODULE = {
    "api.models": "Example adapt_models align compute_features train_monophones transcribe",
    "api.training": "preset run_experiment train",
    "decode.decoder": "DecodeConfig",
    "errors": "AsrkitError",
    "features.encoder": "EncoderFrontEnd",
    "features.front_end": "FrontEnd StoredFeatures",
    "features.mfcc": "MfccConfig",
    "features.perturbation": "Perturbation",
    "features.registry": "register_front_end",
    "hmm.lattice": "WordLattice",
    "lang.lexicon": "Pronunciation",
    "model.train": "TrainConfig",
    "recipe.settings": "Settings",
    "recognizer": "Recognizer",
    "scoring": "Comparison Counts Score compare score",
    "steps.recordings": "Alternative Span Transcript",
    "systems.names": "register_transform",
    "systems.system": "Fmllr Mllr Mmi Sat System TreeConfig Vtln",
    "transforms.methods": "FittedTransform Transform",
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> object:
    """Import the API on first use, as it loads NumPy and numba."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'asrkit' has no attribute {name!r}")
    return getattr(import_module(f"asrkit.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
