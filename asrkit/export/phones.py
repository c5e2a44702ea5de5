"""Kaldi's word-position-dependent phones: 0 is epsilon, 1 is silence between words, and our units follow in order."""

from collections.abc import Sequence

from asrkit.tree.tree import BEGIN, END, INSIDE, POSITIONS, SINGLE

PAUSE = 1
FIRST_UNIT = 2
_SUFFIXES = {BEGIN: "_B", INSIDE: "_I", END: "_E", SINGLE: "_S"}


def phone_symbols(phones: Sequence[str]) -> list[str]:
    """The symbols in order of id, without those for disambiguation."""
    return ["<eps>", phones[0], *(phone + _SUFFIXES[position] for phone in phones for position in range(POSITIONS))]


def phone_variants(phone: int) -> list[int]:
    """The ids of one of our phones."""
    first = FIRST_UNIT + phone * POSITIONS
    return [PAUSE] * (phone == 0) + list(range(first, first + POSITIONS))


def phone_units(n_phones: int) -> dict[int, int]:
    """Each id's unit."""
    return {PAUSE: INSIDE} | {FIRST_UNIT + unit: unit for unit in range(n_phones * POSITIONS)}
