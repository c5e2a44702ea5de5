"""The one place where a system's name is parsed: a preset or a system of the user's, then any extras."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd
from asrkit.systems.overlay import dotted_keys, overlaid
from asrkit.systems.presets import ALWAYS_SPLICED, TRANSFORMS, WHOLE_SYSTEMS, Presets
from asrkit.systems.settings import SystemSettings
from asrkit.systems.system import Fmllr, Mllr, Mmi, Refinement, Sat, System, Vtln
from asrkit.transforms.sampled_methods import as_transform

FindFrontEnd = Callable[[SystemSettings], FrontEnd | None]
_LAST_EXTRA = re.compile(r"(?:^|(?<=.)-)(mmi|sat|basis-fmllr|fmllr|vtln|mllr-unsupervised|mllr-[1-9]\d{0,8})$")
_BUILT_IN_TRANSFORMS = frozenset(TRANSFORMS)
_SYSTEM_TABLES = frozenset(SystemSettings.__struct_fields__) - {"system", "corpus"}


def register_transform(name: str, transform: Any) -> None:
    """Make `name`, `spliced-name`, `tri-name` and so on stand for systems on a transform of your own.

    It is a linear scikit-learn transformer, or an `asrkit.Transform`.
    """
    value = System(name, transform=as_transform(transform)).transform
    if name in _BUILT_IN_TRANSFORMS or (name not in TRANSFORMS and _is_reserved(name)):
        raise AsrkitError(f"`{name}` already means something in a system's name. Choose another for the transform.")
    TRANSFORMS[name] = lambda *_: value


def expand_names(names: Iterable[str], settings: SystemSettings) -> list[str]:
    """Each name once, and one that ends in `mllr` once for each number of enrolment words."""
    expanded = []
    for name in names:
        if name.rpartition("-")[2] == "mllr":
            expanded += [f"{name}-{words}" for words in sorted(settings.mllr.enrolment_words)]
        else:
            expanded.append(name)
    return list(dict.fromkeys(expanded))


def split_name(name: str) -> tuple[str, list[str]]:
    """The stem, and the extras in order. Extras alone are those of `base`."""
    extras: list[str] = []
    while found := _LAST_EXTRA.search(name):
        name, extras = name[: found.start()], [found[1], *extras]
    return "base" if extras and not name else name, extras


def named_system(name: str, settings: SystemSettings, find_front_end: FindFrontEnd = lambda _: None) -> System:
    """The system that a name stands for under these settings."""
    return _named(name, settings, find_front_end, ())


def _named(name: str, settings: SystemSettings, find_front_end: FindFrontEnd, waiting: tuple[str, ...]) -> System:
    stem, extras = split_name(name)
    if stem in waiting:
        raise AsrkitError(f"[system.{stem}] is defined by way of itself. Change its `like` or `align_from`.")
    if stem in settings.system:
        changes = dict(settings.system[stem])
        like, aligner = changes.pop("like", "base"), changes.pop("align_from", None)
        own = _own_settings(stem, settings, changes)
        system = _named(str(like), own, find_front_end, (*waiting, stem))
        if aligner is not None:
            system = replace(system, align_from=_named(str(aligner), settings, find_front_end, (*waiting, stem)))
        settings = own
    else:
        system = _preset(stem, Presets(settings, find_front_end(settings)), name)
    added = (_refinement(extra, settings) for extra in extras)
    return replace(system, name=name, refinements=(*system.refinements, *added))


def check_own_names(settings: SystemSettings) -> None:
    """Refuse a [system.NAME] table that would hide a preset, or that is at fault, even if it is not built."""
    for name in settings.system:
        if _is_reserved(name):
            raise AsrkitError(f"[system.{name}]: that name, or its ending, already has a meaning. Choose another.")
        named_system(name, settings)


def _own_settings(name: str, settings: SystemSettings, changes: dict[str, Any]) -> SystemSettings:
    for key in dotted_keys(changes):
        if key.partition(".")[0] not in _SYSTEM_TABLES and key != "corpus.deltas":
            raise AsrkitError(
                f"[system.{name}]: `{key}` is not a setting of one system. Use like, align_from, corpus.deltas, or "
                f"any of {', '.join(sorted(_SYSTEM_TABLES))}."
            )
    return overlaid(settings, changes, f"[system.{name}]")


def _composition(stem: str) -> tuple[bool, bool, str | None] | None:
    """Whether [tri-][spliced-][transform] is tied and spliced, and its transform's name; None for any other stem."""
    if stem == "tri":
        return True, False, None
    after_tri = stem.removeprefix("tri-")
    transform = after_tri.removeprefix("spliced-")
    if transform not in TRANSFORMS or (transform != after_tri and transform in ALWAYS_SPLICED):
        return None
    return after_tri != stem, transform != after_tri or transform in ALWAYS_SPLICED, transform


def _is_reserved(name: str) -> bool:
    stem, extras = split_name(name)
    is_preset = stem in WHOLE_SYSTEMS or _composition(stem) is not None
    return is_preset or bool(extras) or name == "phone-pairs" or name.rpartition("-")[2] == "mllr"


def _preset(stem: str, presets: Presets, name: str) -> System:
    if stem in WHOLE_SYSTEMS:
        return WHOLE_SYSTEMS[stem](presets)
    if composition := _composition(stem):
        tied, spliced, transform = composition
        return presets.composed(stem, tied, spliced, TRANSFORMS[transform] if transform else None)
    raise AsrkitError(
        f"There is no system `{name}`. Choose from {', '.join([*WHOLE_SYSTEMS, *presets.settings.system])} and "
        f"[tri-][spliced-][{'|'.join(TRANSFORMS)}], then any of -mmi, -sat, -fmllr, -basis-fmllr, -vtln, -mllr, "
        "-mllr-N and -mllr-unsupervised."
    )


def _refinement(extra: str, settings: SystemSettings) -> Refinement:
    refinements = {
        "mmi": Mmi(settings.mmi),
        "sat": Sat(settings.fmllr),
        "fmllr": Fmllr(settings.fmllr),
        "basis-fmllr": Fmllr(settings.fmllr, per_speaker=False),
        "vtln": Vtln(settings.fmllr),
        "mllr-unsupervised": Mllr(None, settings.mllr),
    }
    return refinements[extra] if extra in refinements else Mllr(int(extra.removeprefix("mllr-")), settings.mllr)
