"""How far the boundaries of words or phones lie from a reference's."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from asrkit.data.tiers import SILENCE_LABELS
from asrkit.lang.typed_text import fold, strip_marks

TOLERANCES_MS = (10, 20, 50, 100)
SILENCES = SILENCE_LABELS | {"spn", "h#", "pau", "epi"}  # With spoken noise, and TIMIT's pauses.

# A label, its start and its end in seconds, then anything: a `Span` or an `Interval`.
Labelled = tuple[Any, ...]

_STRESS_OR_POSITION = re.compile(r"[ˈˌ]|(?<=[^\d])\d*(_[bies])?$")
_HALF_CLOSENESS_SECONDS = 0.1
_BAND = 500  # A label's partner is sought among this many on each side of the one nearest in time.
_PAIR, _SKIP_REFERENCE, _SKIP_HYPOTHESIS = range(3)


class BoundaryErrors(NamedTuple):
    """The errors at the start and end of each pair of labels, and how many labels found no partner."""

    errors_ms: np.ndarray = np.zeros((0, 2))  # (pairs, 2): the hypothesis's time less the reference's
    unpaired_reference: int = 0
    unpaired_hypothesis: int = 0

    @property
    def pairs(self) -> int:
        return len(self.errors_ms)

    @property
    def mean_ms(self) -> float:
        """The mean absolute error. It is NaN if there are no pairs, as are the shares."""
        return float(np.abs(self.errors_ms).mean()) if self.pairs else np.nan

    def percent_within(self, tolerance_ms: float) -> float:
        return 100 * float(np.mean(np.abs(self.errors_ms) <= tolerance_ms + 1e-6)) if self.pairs else np.nan


def boundary_errors(reference: Iterable[Labelled], hypothesis: Iterable[Labelled]) -> BoundaryErrors:
    """Compare two tiers of one recording."""
    reference, hypothesis = _spoken(reference), _spoken(hypothesis)
    pairs = pair_labels(reference, hypothesis)
    errors = 1000 * (_times([found for _, found in pairs]) - _times([true for true, _ in pairs]))
    return BoundaryErrors(errors, len(reference) - len(pairs), len(hypothesis) - len(pairs))


def pool_errors(parts: Iterable[BoundaryErrors]) -> BoundaryErrors:
    """The errors of several recordings as one."""
    errors, unpaired_reference, unpaired_hypothesis = zip(BoundaryErrors(), *parts, strict=True)
    return BoundaryErrors(np.concatenate(errors), sum(unpaired_reference), sum(unpaired_hypothesis))


def pair_labels(reference: Iterable[Labelled], hypothesis: Iterable[Labelled]) -> list[tuple[Labelled, Labelled]]:
    """Pair the labels of two tiers, in order and without silences.

    Case, punctuation, stress marks and Kaldi's position suffixes are ignored. If the labels then agree, they pair one
    by one, however far apart. Otherwise the pairing maximises a sum over pairs: 1 for equal labels, plus up to 1 for
    closeness in time. So labels decide where they can, and time where the phone sets differ.
    """
    reference, hypothesis = _spoken(reference), _spoken(hypothesis)
    numbers: dict[str, int] = {}
    true, found = (
        np.array([numbers.setdefault(_plain(label), len(numbers)) for label, *_ in tier], int)
        for tier in (reference, hypothesis)
    )
    if np.array_equal(true, found):
        return list(zip(reference, hypothesis, strict=True))
    indices = _best_pairing(true, _times(reference), found, _times(hypothesis))
    return [(reference[row], hypothesis[column]) for row, column in indices]


def _spoken(tier: Iterable[Labelled]) -> list[Labelled]:
    return sorted((entry for entry in tier if entry[0].strip().lower() not in SILENCES), key=lambda entry: entry[1])


def _plain(label: str) -> str:
    return _STRESS_OR_POSITION.sub("", fold(strip_marks(label.strip()) or label))


def _times(tier: Sequence[Labelled]) -> np.ndarray:
    return np.array([entry[1:3] for entry in tier], float).reshape(-1, 2)


def _best_pairing(
    true: np.ndarray, true_times: np.ndarray, found: np.ndarray, found_times: np.ndarray
) -> list[tuple[int, int]]:
    """Needleman-Wunsch in a band. `best[j]` is the highest sum for the rows so far and the first j columns."""
    nearest = np.searchsorted(found_times[:, 0], true_times[:, 0])
    firsts, lasts = (nearest - _BAND).clip(0), (nearest + _BAND).clip(max=len(found))
    best, reached, moves = np.zeros(len(found) + 1), 0, []
    for label, times, first, last in zip(true, true_times, firsts, lasts, strict=True):
        best[reached : last + 1], reached = best[reached], last
        distance = np.abs(found_times[first:last] - times).sum(axis=1)
        paired = best[first:last] + (found[first:last] == label) + 1 / (1 + distance / _HALF_CLOSENESS_SECONDS)
        above = best[first + 1 : last + 1]
        row_best = np.maximum.accumulate(np.maximum(paired, above))
        move = np.where(row_best == above, _SKIP_REFERENCE, np.where(row_best == paired, _PAIR, _SKIP_HYPOTHESIS))
        moves.append(move.astype(np.int8))
        above[:] = row_best
    pairs, row, column = [], len(true) - 1, len(found) - 1
    while row >= 0 and column >= 0:
        column = min(column, lasts[row] - 1)
        step = moves[row][column - firsts[row]] if column >= firsts[row] else _SKIP_REFERENCE
        if step == _PAIR:
            pairs.append((row, int(column)))
        if step != _SKIP_HYPOTHESIS:
            row -= 1
        if step != _SKIP_REFERENCE:
            column -= 1
    return pairs[::-1]
