"""Front ends by name, and from their descriptions in model folders. No file can make code run."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from asrkit.config import MAX_DIM
from asrkit.errors import AsrkitError
from asrkit.features.encoder import EncoderFrontEnd
from asrkit.features.front_end import FrontEnd, StoredFeatures
from asrkit.features.mfcc import MfccConfig

_registered: dict[str, FrontEnd] = {}


def register_front_end(front_end: FrontEnd) -> None:
    """Make a front end of your own known by its name: to `--front-end`, and to the models trained on it."""
    if not isinstance(front_end, FrontEnd) or not 1 <= getattr(front_end, "dim", 0) <= MAX_DIM:
        raise AsrkitError(f"Give an instance of a subclass of asrkit.FrontEnd, with a `dim` from 1 to {MAX_DIM}.")
    _registered[front_end.name] = front_end


def registered_front_end(name: str) -> FrontEnd | None:
    return _registered.get(name)


class UnregisteredFrontEnd(msgspec.Struct, FrontEnd, frozen=True):
    """Stands for a user's front end whose code has not been loaded. Its model still takes features, and exports."""

    name: str
    dim: int
    sample_rate: int
    frame_shift: float
    frame_length: float

    def compute(self, samples: np.ndarray) -> np.ndarray:
        raise AsrkitError(
            f"The model needs your front end `{self.name}`. Name its file with --plugin, or in Python call "
            "asrkit.register_front_end before loading the model."
        )


def load_front_end(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> FrontEnd:
    """The inverse of a front end's `description` and `arrays`. A malformed one raises `msgspec.ValidationError`."""
    fields = dict(description)
    kind = fields.pop("kind", None)
    if kind == MfccConfig.kind:
        return msgspec.convert(fields, MfccConfig)
    if kind == StoredFeatures.kind:
        return msgspec.convert(fields, StoredFeatures)
    if kind == EncoderFrontEnd.kind:
        return EncoderFrontEnd.load(fields, arrays)
    if kind != FrontEnd.kind:
        raise msgspec.ValidationError(f"there is no kind of front end `{kind}`")
    described = msgspec.convert(fields, UnregisteredFrontEnd)
    registered = _registered.get(described.name, described)
    if registered.description() != description:
        raise AsrkitError(
            f"The model was trained on {fields}, but the front end of that name is now {registered.description()}. "
            "Register the one that it was trained on."
        )
    return registered
