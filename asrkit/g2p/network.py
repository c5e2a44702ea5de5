"""A small neural network that predicts a letter's graphone from the letters around it and the phones after it.

An n-gram sees only one side of a letter, and only contexts that occurred whole, so the two err on different words.
There is one layer of rectified units, and a softmax over the letter's graphones.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.g2p.graphones import Graphone

_LETTERS_EACH_SIDE = 5
_RUNS_AFTER = 4
_HIDDEN_UNITS = 256
_LEARNING_RATE = 0.04  # It falls linearly to zero.
_UPDATES = 2_000_000  # Rounded up to whole epochs.
_MAX_EPOCHS = 30
_MIN_ERROR = 0.003  # Skipping smaller errors saves most of the work.
_EDGE = -1  # The graphone beyond a word's ends.


class _Layout(NamedTuple):
    """Tables by graphone. `inputs` has a last column for `_EDGE`."""

    offsets: np.ndarray  # (slots,): where each slot of the context lies, from the letter predicted
    inputs: np.ndarray  # (slots, graphones + 1): the row of input weights that a graphone in a slot selects
    first_choice: np.ndarray  # (graphones,): the range of graphones with the same letter
    end_choice: np.ndarray


class Weights(NamedTuple):
    """All that is learnt."""

    inputs: np.ndarray  # float32 (letters and runs in each slot, hidden units)
    outputs: np.ndarray  # float32 (graphones, hidden units)


class ContextNetwork:
    """Scores sequences of graphones, which are numbered in order of letter."""

    def __init__(self, graphones: Sequence[Graphone], weights: Weights) -> None:
        self._layout, self.weights = _lay_out(graphones), weights
        shapes = [array.shape for array in weights]
        if shapes != _shapes(self._layout):  # The kernels index them unchecked.
            raise ValueError(f"Weights of shapes {shapes} do not fit {len(graphones)} graphones.")

    def logprobs(self, paths: np.ndarray) -> np.ndarray:
        """The log probability of each row's phones, given its letters."""
        rows, letters = paths.shape
        text = np.full((rows, letters + 2 * _LETTERS_EACH_SIDE), _EDGE, np.int32)
        text[:, _LETTERS_EACH_SIDE:-_LETTERS_EACH_SIDE] = paths
        places = np.flatnonzero(text != _EDGE)
        return _run(self._layout, self.weights, text.ravel(), places, 0.0, 0.0).reshape(paths.shape).sum(axis=1)


def train_network(graphones: Sequence[Graphone], sequences: Sequence[Sequence[int]]) -> ContextNetwork:
    """Stochastic gradient descent on the cross-entropy, from a fixed seed."""
    layout, rng = _lay_out(graphones), np.random.default_rng(0)
    inputs, outputs = (rng.standard_normal(shape, np.float32) for shape in _shapes(layout))
    weights = Weights(0.1 * inputs, 0.05 * outputs)
    gap = [_EDGE] * _LETTERS_EACH_SIDE
    text = np.array(gap + [graphone for sequence in sequences for graphone in (*sequence, *gap)], np.int32)
    places = np.flatnonzero(text != _EDGE)
    epochs = min(math.ceil(_UPDATES / max(len(places), 1)), _MAX_EPOCHS)
    rates = np.linspace(_LEARNING_RATE, 0, epochs + 1)
    for epoch in range(epochs):
        _run(layout, weights, text, rng.permutation(places), rates[epoch], rates[epoch + 1])
    return ContextNetwork(graphones, weights)


def _lay_out(graphones: Sequence[Graphone]) -> _Layout:
    def numbered(keys: Sequence[object]) -> np.ndarray:
        ids: dict[object, int] = {}
        return np.array([ids.setdefault(key, len(ids)) for key in (*keys, None)])

    letters, runs = numbered([each.letter for each in graphones]), numbered([each.phones for each in graphones])
    slots = [(offset, letters) for offset in range(-_LETTERS_EACH_SIDE, _LETTERS_EACH_SIDE + 1)]
    slots += [(offset, runs) for offset in range(1, _RUNS_AFTER + 1)]
    offsets, ids = map(np.array, zip(*slots, strict=True))
    sizes = ids[:, _EDGE] + 1
    choices = (np.searchsorted(letters, letters[:_EDGE], side) for side in ("left", "right"))
    return _Layout(offsets, ids + (np.cumsum(sizes) - sizes)[:, None], *choices)


def _shapes(layout: _Layout) -> list[tuple[int, int]]:
    return [(layout.inputs.max() + 1, _HIDDEN_UNITS), (len(layout.first_choice), _HIDDEN_UNITS)]


@subroutine
def _add_scaled(target: np.ndarray, scale: float, source: np.ndarray) -> None:
    for unit in range(len(target)):
        target[unit] += np.float32(scale) * source[unit]


@partial(kernel, fastmath=True)
def _run(
    layout: _Layout, weights: Weights, text: np.ndarray, places: np.ndarray, first_rate: float, last_rate: float
) -> np.ndarray:
    """The log probability of the graphone at each place. Unless the rates are 0, each is followed by an update."""
    inputs, outputs = weights
    units = inputs.shape[1]
    hidden, gradient = np.empty(units, np.float32), np.empty(units, np.float32)
    odds, logprobs = np.empty(len(outputs), np.float32), np.zeros(len(places))
    for step, place in enumerate(places):
        target = text[place]
        first, end = layout.first_choice[target], layout.end_choice[target]
        if end - first == 1:
            continue
        for unit in range(units):
            hidden[unit] = gradient[unit] = 0
        for slot, offset in enumerate(layout.offsets):
            _add_scaled(hidden, 1, inputs[layout.inputs[slot, text[place + offset]]])
        for unit in range(units):
            hidden[unit] = max(hidden[unit], np.float32(0))
        peak = np.float32(-1e30)
        for choice in range(first, end):
            logit = np.float32(0)
            for unit in range(units):
                logit += outputs[choice, unit] * hidden[unit]
            odds[choice], peak = logit, max(peak, logit)
        logprobs[step] = odds[target] - peak
        total = np.float32(0)
        for choice in range(first, end):
            odds[choice] = math.exp(odds[choice] - peak)
            total += odds[choice]
        logprobs[step] -= math.log(total)
        if first_rate == 0 or logprobs[step] > -_MIN_ERROR:
            continue

        rate = first_rate + (last_rate - first_rate) * step / len(places)
        odds[target] -= total
        for choice in range(first, end):
            error = odds[choice] / total
            if abs(error) > _MIN_ERROR:
                _add_scaled(gradient, error, outputs[choice])
                _add_scaled(outputs[choice], -rate * error, hidden)
        for unit in range(units):
            gradient[unit] = gradient[unit] if hidden[unit] > 0 else np.float32(0)
        for slot, offset in enumerate(layout.offsets):
            _add_scaled(inputs[layout.inputs[slot, text[place + offset]]], -rate, gradient)
    return logprobs
