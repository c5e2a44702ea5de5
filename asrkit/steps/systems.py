"""The systems that a recipe can build, by name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from asrkit.errors import AsrkitError
from asrkit.steps.settings import Settings
from asrkit.steps.trainer import Transform

PHONE_PAIRS = "phone-pairs"
_SPECIAL = ("base", "base-wide", "combined", "whole-word", "mllr-unsupervised", "best", "best-adapted", PHONE_PAIRS)
_COMPOSED = re.compile(
    r"(?:(?P<tied>tri)(?:-|$))?(?:(?P<spliced>spliced-(?=hlda|mhlda|integ))?(?P<transform>hlda|mhlda|integ|lda-mllt|slde)(?:-|$))?"
    r"(?P<extra>mmi|sat|fmllr|basis-fmllr|vtln)?(?<!-)"
)
_ENROLLED = re.compile(r"mllr-([1-9]\d{0,8})")


class Parts(NamedTuple):
    """A name of the form [tri-][spliced-][transform][-extra]."""

    tied: bool
    spliced: bool
    transform: Transform
    extra: str

    @property
    def plain_name(self) -> str:
        """The name without the extra."""
        is_marked = self.spliced and self.transform in ("hlda", "mhlda", "integ")
        words = ["tri"] * self.tied + ["spliced"] * is_marked + [self.transform] * (self.transform != "none")
        return "-".join(words) or "base"


def parts_of(name: str) -> Parts | None:
    if not name or not (found := _COMPOSED.fullmatch(name)):
        return None
    transform: Transform = found["transform"] or "none"  # type: ignore[assignment]
    return Parts(
        bool(found["tied"]),
        bool(found["spliced"]) or transform in ("lda-mllt", "slde"),
        transform,
        found["extra"] or "",
    )


def enrolment_words(name: str) -> int | None:
    """The N of mllr-N."""
    return int(found[1]) if (found := _ENROLLED.fullmatch(name)) else None


def system_names(settings: Settings) -> Sequence[str]:
    """The systems asked for, with `mllr` spelled out."""
    names: list[str] = []
    for name in settings.systems:
        if name == "mllr":
            names += [f"mllr-{words}" for words in sorted(settings.mllr.enrolment_words)]
        elif name in _SPECIAL or enrolment_words(name) or parts_of(name):
            names.append(name)
        else:
            raise AsrkitError(
                f"There is no system `{name}`. Choose from {', '.join(_SPECIAL)}, mllr, mllr-N, and "
                "[tri-][spliced-][hlda|mhlda|integ|lda-mllt|slde][-mmi|-sat|-fmllr|-basis-fmllr|-vtln]."
            )
    # The report needs a recogniser to describe.
    return list(dict.fromkeys(names if set(names) - {PHONE_PAIRS} else ["base", *names]))
