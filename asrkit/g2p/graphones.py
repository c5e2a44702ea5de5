"""Aligning spellings with pronunciations by EM, so that each letter has a run of phones, which may be empty.

A letter with its run is a graphone. A digraph is a graphone and a silent one, which the n-gram then ties together.
Every alignment of a word thus has as many graphones, so EM has no bias towards long runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine

MAX_LETTERS = 50  # A longer entry's probability could underflow.
MAX_RUN = 8
_ITERATIONS = 8
_OTHER_RUN_WEIGHT = 0.3  # Against a run of one phone. A small lexicon needs this prior to find the plain alignment.
_TIE = 1 + 1e-9  # So that rounding never decides which of two like letters is the silent one.

Entry = tuple[Sequence[str], Sequence[str]]  # Letters and phones.


class Graphone(NamedTuple):
    """A letter and the phones that it gives."""

    letter: str
    phones: tuple[str, ...]


class _Lattices(NamedTuple):
    """Every alignment of every entry. With p phones, node `i * (p + 1) + j` follows i letters and j phones."""

    letter_counts: np.ndarray  # (entries,)
    phone_counts: np.ndarray
    arc_start: np.ndarray  # (entries + 1,). An entry's arcs are in topological order.
    source: np.ndarray  # (arcs,)
    run_length: np.ndarray
    graphone: np.ndarray


def can_align(letters: Sequence[str], phones: Sequence[str]) -> bool:
    """Whether `align_entries` takes this entry."""
    return len(letters) <= MAX_LETTERS and 0 < len(phones) <= MAX_RUN * len(letters)


def align_entries(entries: Sequence[Entry]) -> tuple[list[Graphone], list[list[int]]]:
    """Return the graphones in use, sorted by letter, and the likeliest sequence of them for each entry."""
    if not entries:
        return [], []
    alphabet, letters, letter_counts = _encode([letters for letters, _ in entries])
    inventory, phones, phone_counts = _encode([phones for _, phones in entries])
    # Runs of two serve an alphabet. Syllabaries, Han characters and abbreviations have more phones than letters.
    longest_runs = np.clip(np.ceil(2 * phone_counts / letter_counts - 0.5), 2, MAX_RUN).astype(np.int64)
    runs = _number_runs(phones, longest_runs.max())

    arc_start = np.zeros(len(entries) + 1, np.int64)
    _count_arcs(letter_counts, phone_counts, longest_runs, arc_start)
    arcs = (np.empty(arc_start[-1], dtype) for dtype in (np.int16, np.int8, np.int32))
    lattices = _Lattices(letter_counts, phone_counts, arc_start, *arcs)
    letter, first_phone, length = _fill_lattices(lattices, longest_runs, letters, runs).T

    prior = np.where(length == 1, 1, _OTHER_RUN_WEIGHT ** np.abs(length - 1))
    weights = prior
    scratch = np.empty((2, ((letter_counts + 1) * (phone_counts + 1)).max()))
    for _ in range(_ITERATIONS):
        counts = np.full(len(prior), 1e-4)  # The floor keeps every entry alignable.
        _add_expected_counts(lattices, weights, counts, *scratch)
        weights = prior * counts / np.bincount(letter, counts)[letter]

    best = np.empty(len(letters), np.int32)
    _viterbi(lattices, weights, best, scratch[0], np.empty(scratch.shape[1], np.int64))
    used = np.flatnonzero(np.bincount(best))
    used = used[np.argsort(letter[used], kind="stable")]
    graphones = [
        Graphone(alphabet[letter[index]], tuple(inventory[p] for p in phones[first_phone[index] :][: length[index]]))
        for index in used
    ]
    renumbered = np.zeros(len(prior), np.int32)
    renumbered[used] = np.arange(len(used))
    sequence, ends = renumbered[best].tolist(), np.cumsum(letter_counts).tolist()
    return graphones, [sequence[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _encode(sequences: Sequence[Sequence[str]]) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The sorted symbols, the ids of all the sequences end to end, and each one's length."""
    joined = [symbol for sequence in sequences for symbol in sequence]
    symbols = sorted(set(joined))
    ids = {symbol: index for index, symbol in enumerate(symbols)}
    return symbols, np.fromiter(map(ids.__getitem__, joined), np.int64), np.fromiter(map(len, sequences), np.int64)


def _number_runs(phones: np.ndarray, longest: int) -> np.ndarray:
    """(phones + 1, longest + 1): an id for the run of each length from each place. Like runs have like ids."""
    padded = np.pad(phones, (0, longest))
    runs = np.zeros((len(phones) + 1, longest + 1), np.int32)
    for length in range(1, longest + 1):
        keys = runs[:, length - 1] * (phones.max() + 1) + padded[length - 1 :][: len(runs)]
        runs[:, length] = runs[:, length - 1].max() + 1 + np.unique(keys, return_inverse=True)[1]
    return runs


@subroutine
def _reachable(done: int, letters: int, phones: int, longest_run: int) -> tuple[int, int]:
    """The range of how many phones the first `done` letters can give, on a path that ends."""
    return max(0, phones - (letters - done) * longest_run), min(phones, done * longest_run) + 1


@kernel
def _count_arcs(
    letter_counts: np.ndarray, phone_counts: np.ndarray, longest_runs: np.ndarray, arc_start: np.ndarray
) -> None:
    for entry in range(len(letter_counts)):
        letters, phones, longest = letter_counts[entry], phone_counts[entry], longest_runs[entry]
        arc_start[entry + 1] = arc_start[entry]
        for i in range(letters):
            low, high = _reachable(i + 1, letters, phones, longest)
            for j in range(*_reachable(i, letters, phones, longest)):
                arc_start[entry + 1] += min(high, j + longest + 1) - max(low, j)


@kernel
def _fill_lattices(
    lattices: _Lattices, longest_runs: np.ndarray, letter_ids: np.ndarray, runs: np.ndarray
) -> np.ndarray:
    """Write the arcs. Returns (graphones, 3): each one's letter, and the place and length of its run of phones."""
    ids = {}
    examples: list[tuple[int, int, int]] = []
    arc = first_letter = first_phone = 0
    for entry in range(len(longest_runs)):
        letters, phones, longest = lattices.letter_counts[entry], lattices.phone_counts[entry], longest_runs[entry]
        for i in range(letters):
            letter = letter_ids[first_letter + i]
            low, high = _reachable(i + 1, letters, phones, longest)
            for j in range(*_reachable(i, letters, phones, longest)):
                for length in range(max(low - j, 0), min(high - j, longest + 1)):
                    key = letter << 32 | runs[first_phone + j, length]
                    if key not in ids:
                        ids[key] = len(examples)
                        examples.append((letter, first_phone + j, length))
                    lattices.source[arc] = i * (phones + 1) + j
                    lattices.run_length[arc] = length
                    lattices.graphone[arc] = ids[key]
                    arc += 1
        first_letter += letters
        first_phone += phones
    return np.array(examples)


@kernel
def _add_expected_counts(
    lattices: _Lattices, weights: np.ndarray, counts: np.ndarray, forward: np.ndarray, backward: np.ndarray
) -> None:
    """The forward-backward algorithm."""
    letter_counts, phone_counts, arc_start, source, run_length, graphone = lattices
    for entry in range(len(letter_counts)):
        row = phone_counts[entry] + 1
        last = (letter_counts[entry] + 1) * row - 1
        for node in range(last + 1):
            forward[node] = backward[node] = 0
        forward[0] = 1
        for arc in range(arc_start[entry], arc_start[entry + 1]):
            forward[source[arc] + row + run_length[arc]] += forward[source[arc]] * weights[graphone[arc]]
        backward[last] = 1 / max(forward[last], 1e-300)
        for arc in range(arc_start[entry + 1] - 1, arc_start[entry] - 1, -1):
            onward = weights[graphone[arc]] * backward[source[arc] + row + run_length[arc]]
            backward[source[arc]] += onward
            counts[graphone[arc]] += forward[source[arc]] * onward


@kernel
def _viterbi(lattices: _Lattices, weights: np.ndarray, best: np.ndarray, score: np.ndarray, back: np.ndarray) -> None:
    """Write each letter's graphone on the likeliest path into `best`."""
    letter_counts, phone_counts, arc_start, source, run_length, graphone = lattices
    first_letter = 0
    for entry in range(len(letter_counts)):
        row = phone_counts[entry] + 1
        last = (letter_counts[entry] + 1) * row - 1
        for node in range(last + 1):
            score[node] = -1
        score[0] = 1
        for arc in range(arc_start[entry], arc_start[entry + 1]):
            target, offered = source[arc] + row + run_length[arc], score[source[arc]] * weights[graphone[arc]]
            if offered * _TIE > score[target]:
                score[target], back[target] = offered, arc
        node = last
        for i in range(letter_counts[entry] - 1, -1, -1):
            best[first_letter + i] = graphone[back[node]]
            node = source[back[node]]
        first_letter += letter_counts[entry]
