"""From a command's options to settings."""

from collections.abc import Mapping
from typing import Any

from asrkit.recipe.settings import Settings, load_settings
from asrkit.recipe.sweep import parse_sweeps
from asrkit.systems.overlay import merged, nested

_SETTING_OF_OPTION = {
    "folds": "folds",
    "seed": "seed",
    "seeds": "seeds",
    "cmn": "cmn",
    "front_end": "front_end",
    "source": "audio.source",
    "channel": "audio.channel",
    "allow_pipes": "audio.allow_pipes",
    "allow_upsampling": "audio.allow_upsampling",
    "language": "corpus.language",
    "letters": "lexicon.letters",
}


def settings_from_flags(options: Mapping[str, Any], defaults: Settings = Settings()) -> Settings:
    """The files under `configs`, overlaid with those options that were given."""
    flags: dict[str, Any] = {}
    for option, key in _SETTING_OF_OPTION.items():
        if (value := options.get(option)) is not None and value is not False:
            flags = merged(flags, nested(key, value))
    if options.get("tiers"):
        flags = merged(flags, nested("audio.tiers", list(options["tiers"])))
    if options.get("systems") is not None:
        flags["systems"] = [name.strip() for name in options["systems"].split(",")]
    for key, values in parse_sweeps(options.get("sweep", ())).items():
        flags = merged(flags, nested(f"sweep.{key}", values))
    return load_settings(options.get("configs", ()), flags, defaults)
