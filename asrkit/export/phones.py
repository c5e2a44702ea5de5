"""Kaldi's word-position-dependent phones: 0 is epsilon, 1 is silence between words, and our units follow in order."""

import re
from collections.abc import Mapping, Sequence

from asrkit.tree.tree import BEGIN, END, INSIDE, POSITIONS, SINGLE

PAUSE = 1
FIRST_UNIT = 2
_SUFFIXES = {BEGIN: "_B", INSIDE: "_I", END: "_E", SINGLE: "_S"}


def renamed(names: Sequence[str], wanted: Mapping[str, str]) -> list[str]:
    """Each name's wanted form, with underscores added while that is another's."""
    taken, symbols = set(names), []
    for name in names:
        symbol = wanted[name]
        while symbol != name and symbol in taken:
            symbol += "_"
        taken.add(symbol)
        symbols.append(symbol)
    return symbols


def phone_symbols(phones: Sequence[str]) -> list[str]:
    """The symbols in order of id, without those for disambiguation, which alone may begin with #."""
    phones = renamed(phones, {phone: re.sub("^#", "HASH", phone) for phone in phones})
    return ["<eps>", phones[0], *(phone + _SUFFIXES[position] for phone in phones for position in range(POSITIONS))]


def phone_variants(phone: int) -> list[int]:
    """The ids of one of our phones."""
    first = FIRST_UNIT + phone * POSITIONS
    variants = list(range(first, first + POSITIONS))
    return [PAUSE, *variants] if phone == 0 else variants


def phone_units(n_phones: int) -> dict[int, int]:
    """Each id's unit."""
    return {PAUSE: INSIDE} | {FIRST_UNIT + unit: unit for unit in range(n_phones * POSITIONS)}
