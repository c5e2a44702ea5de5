"""Laying changes over settings."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeVar

import msgspec

from asrkit.errors import AsrkitError
from asrkit.systems.settings import SystemSettings

S = TypeVar("S", bound=SystemSettings)
# A value that the user gives is used as given. So it turns off the switch that would replace it.
_SWITCHES = {
    "hlda.form": "transforms.choose_form",
    "decode.lm_weight": "tune_weights",
    "decode.word_penalty": "tune_weights",
    "phone_decode.lm_weight": "tune_weights",
    "phone_decode.word_penalty": "tune_weights",
    "tied.train.mixtures": "tied.double_mixtures",
    "best.mixtures": "tied.double_mixtures",
}


def nested(dotted: str, value: Any) -> dict[str, Any]:
    """`nested("a.b", 1)` is `{"a": {"b": 1}}`."""
    return reduce(lambda inner, key: {key: inner}, reversed(dotted.split(".")), value)


def dotted_keys(changes: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The inverse of `nested`, for any number of keys."""
    flat: dict[str, Any] = {}
    for key, value in changes.items():
        flat |= dotted_keys(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged key by key, and other values replaced."""
    return dict(base) | {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def overlaid(settings: S, changes: Mapping[str, Any], origin: object) -> S:
    """The settings with these changes, as from a TOML file. An unknown key is an error."""
    fields, given = msgspec.to_builtins(settings), dotted_keys(changes)
    for key, switch in _SWITCHES.items():
        if key in given:
            fields = merged(fields, nested(switch, False))
    try:
        return msgspec.convert(merged(fields, changes), type(settings))
    except msgspec.ValidationError as error:
        raise AsrkitError(f"{origin}: {error}. `asrkit settings` lists every setting.") from None
