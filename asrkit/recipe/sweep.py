"""The variants of a run: each combination of swept values, with each seed."""

import math
import tomllib
from collections.abc import Iterable
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from msgspec import structs

from asrkit.errors import AsrkitError
from asrkit.recipe.settings import Settings
from asrkit.systems.overlay import dotted_keys, merged, nested, overlaid

MAX_VARIANTS = 1000
# Rows that differed in these would not be results on one test, or would not differ at all.
_FIXED = (
    "audio",
    "corpus.cross_enrolment",
    "corpus.description",
    "corpus.dev_share",
    "corpus.max_dev_minutes",
    "corpus.store_deltas",
    "corpus.synthetic",
    "corpus.unit",
    "folds",
    "mllr.enrolment_words",
    "phone_pairs",
    "seed",
    "seeds",
    "sweep",
    "systems",
)


class Variant(NamedTuple):
    """Settings, with the swept values that they have, by dotted key."""

    settings: Settings
    values: dict[str, Any]


def parse_sweeps(options: Iterable[str]) -> dict[str, list[Any]]:
    """Read each `TABLE.KEY=V1,V2`. Values are TOML, or else plain words."""
    sweeps = {}
    for option in options:
        key, _, text = (part.strip() for part in option.partition("="))
        if not text or key in sweeps:
            raise AsrkitError(f"--sweep {option}: name each setting once, as in transforms.mhlda_dim=30,33,36.")
        try:
            sweeps[key] = tomllib.loads(f"values = [{text}]")["values"]
        except tomllib.TOMLDecodeError:
            sweeps[key] = [_value(word.strip()) for word in text.split(",")]
    return sweeps


def _value(word: str) -> Any:
    try:
        return tomllib.loads(f"value = {word}")["value"]
    except tomllib.TOMLDecodeError:
        return word


def make_variants(settings: Settings) -> list[list[Variant]]:
    """For each combination of values, its variant for each seed."""
    sweeps = dotted_keys(settings.sweep)
    for key, values in sweeps.items():
        if any(f"{key}.".startswith(f"{fixed}.") for fixed in _FIXED):
            raise AsrkitError(
                f"`{key}` cannot be swept, as it is not about how systems are made. Use --seeds for seeds; otherwise "
                "make a run for each value."
            )
        if not isinstance(values, list | tuple) or not values or any(values.count(value) > 1 for value in values):
            raise AsrkitError(f"The sweep of `{key}` needs a list of different values, such as [30, 33].")
    if (count := math.prod(map(len, sweeps.values())) * settings.seeds) > MAX_VARIANTS:
        raise AsrkitError(f"The sweep has {count:,} combinations and seeds; the limit is {MAX_VARIANTS:,}. Try fewer.")
    variants = []
    for combination in product(*sweeps.values()):
        values = dict(zip(sweeps, combination, strict=True))
        changes: dict[str, Any] = reduce(merged, (nested(*pair) for pair in values.items()), {})
        swept = overlaid(settings, changes, "The sweep")
        seeds = range(settings.seed, settings.seed + settings.seeds)
        variants.append([Variant(structs.replace(swept, seed=seed), values) for seed in seeds])
    return variants
