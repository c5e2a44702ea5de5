"""Choosing an LM weight and a word penalty from error rates.

A few hundred words make a ragged curve, whose lowest point is luck unless its neighbours agree. So it is smoothed.
"""

from collections.abc import Callable

import numpy as np
from msgspec import structs

from asrkit.decode.decoder import DecodeConfig

ErrorRate = Callable[[DecodeConfig], float]

_LM_WEIGHTS = (3.0, 4.5, 6.5, 9.0, 12.0, 16.0, 21.0, 28.0)
_PENALTIES, _LATTICE_PENALTIES = (-1.25, 1.25), (-1.25, -0.625, 0, 0.625, 1.25, 1.875)  # In LM weights.
_PENALTY_GAIN = 0.97  # A penalty that is tried at one weight alone must leave at most this share of the errors.
_LATTICE_ROUNDS = 3


def _weight_index(config: DecodeConfig) -> int:
    return int(np.abs(np.array(_LM_WEIGHTS) - config.lm_weight).argmin())


def _weighted(start: DecodeConfig, weight: float, penalty: float = 0) -> DecodeConfig:
    return structs.replace(start, lm_weight=weight, word_penalty=start.word_penalty + penalty * weight)


def weights_by_search(start: DecodeConfig, error_rate: ErrorRate) -> DecodeConfig:
    """Each trial costs a search, so climb to the best LM weight, and then try a word penalty."""

    def smoothed(index: int) -> float:
        around = np.clip([index - 1, index, index, index + 1], 0, len(_LM_WEIGHTS) - 1)
        return sum(error_rate(_weighted(start, _LM_WEIGHTS[n])) for n in around)

    index = _weight_index(start)
    for step in (-1, 1):
        while 0 <= index + step < len(_LM_WEIGHTS) and smoothed(index + step) < smoothed(index):
            index += step
    chosen = _weighted(start, _LM_WEIGHTS[index])
    penalised = min((_weighted(start, chosen.lm_weight, penalty) for penalty in _PENALTIES), key=error_rate)
    return penalised if error_rate(penalised) < _PENALTY_GAIN * error_rate(chosen) else chosen


def weights_by_lattices(
    start: DecodeConfig, reweighted: Callable[[DecodeConfig, list[DecodeConfig]], ErrorRate]
) -> DecodeConfig:
    """Try every pair on the lattices of one search. They hold too little for weights far from that search's own."""
    grid = [_weighted(start, weight, penalty) for weight in _LM_WEIGHTS for penalty in _LATTICE_PENALTIES]
    searched = start
    for _ in range(_LATTICE_ROUNDS):
        rates = np.reshape(list(map(reweighted(searched, grid), grid)), (len(_LM_WEIGHTS), -1))
        padded = np.pad(rates, 1, "edge")
        neighbours = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        chosen = grid[int(np.argmin(4 * rates + neighbours))]
        if abs(_weight_index(chosen) - _weight_index(searched)) <= 1:
            break
        searched = chosen
    return chosen
