"""Log-normal phone durations. An HMM's own are geometric, which makes the shortest phone the likeliest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrkit.hmm.alignment import phone_bounds
from asrkit.tree.tree import LABELS_PER_PHONE, POSITIONS, STATES, Tree

_PRIOR_PHONES = 10  # A prior count that smooths an estimate toward the broader one above it.


class Durations(NamedTuple):
    """See `asrkit.hmm.search.Acoustics`. Silence has precision 0, so any length."""

    unit_durations: np.ndarray
    pdf_durations: np.ndarray


@dataclass
class DurationStats:
    """Count, sum and sum of squares of log frames, by last pdf and position in the word."""

    moments: np.ndarray  # (pdfs, POSITIONS, 3)

    @classmethod
    def of(cls, labels: np.ndarray, pdfs: np.ndarray, bounds: np.ndarray, tree: Tree) -> "DurationStats":
        edges = phone_bounds(labels, bounds)
        is_speech = labels[edges[:-1]] >= LABELS_PER_PHONE
        last, logs = edges[1:][is_speech] - 1, np.log(np.diff(edges)[is_speech])
        cells = pdfs[last] * POSITIONS + labels[last] // STATES % POSITIONS
        sums = [np.bincount(cells, logs**power, tree.n_pdfs * POSITIONS) for power in range(3)]
        return cls(np.stack(sums, axis=1).reshape(-1, POSITIONS, 3))

    def __add__(self, other: "DurationStats") -> "DurationStats":
        return DurationStats(self.moments + other.moments)


def estimate_durations(stats: DurationStats, tree: Tree) -> Durations:
    """Each phone backs off to all phones, each of its positions to the phone, and each pdf to the position."""
    phone_of = tree.pdf_states() // STATES
    units = np.zeros((phone_of.max() + 1, POSITIONS, 3))
    np.add.at(units, phone_of, stats.moments)

    def smoothed(moments: np.ndarray, broader: np.ndarray) -> np.ndarray:
        return (moments + _PRIOR_PHONES * broader) / (moments[..., :1] + _PRIOR_PHONES)

    overall = smoothed(units.sum(axis=(0, 1)), np.array([1.0, 2.0, 4.25]))
    _, means, squares = np.moveaxis(smoothed(units, smoothed(units.sum(axis=1, keepdims=True), overall)), 2, 0)
    precisions = 1 / np.maximum(squares - means**2, 0.05)
    precisions[0] = 0
    counts, sums, _ = np.moveaxis(stats.moments, 2, 0)
    offsets = (sums - counts * means[phone_of]).sum(axis=1) / (counts.sum(axis=1) + _PRIOR_PHONES)
    return Durations(np.stack([means.ravel(), precisions.ravel()], axis=1), offsets)
