"""Language-model look-ahead that knows the history.

A graph charges each word's unigram as early as it can. This adds how much likelier, or less likely, the best word
below a node is after a token's history. Pronunciations are numbered in the order of the prefix tree, so those below a
node are one range, and a history's n-grams in that range are one run.

A history that lists no word of the range backs off at once. That changes no path's score, and merges its token with
those of other histories.
"""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.hmm.graph import JUNCTION, Graph
from asrkit.hmm.networks import WordRanges
from asrkit.lang.automaton import Automaton, ngram_step

NO_RANGE = -1
# What a history does at a range, or at the end of a word.
STEP = np.dtype([("history", "i4"), ("key", "i4"), ("next", "i4"), ("paid", "f4"), ("ahead", "f4")], align=True)
_UNITS = 256  # Of cost, in a nat. The end of a word makes up for the rounding.
_OFFSET = 32  # Keeps costs positive.
_MAX_COST = np.iinfo(np.int16).max


class LookAhead(NamedTuple):
    """An n-gram model's arcs by pronunciation, and each graph node's range of pronunciations."""

    node_range: np.ndarray  # (nodes,): a row of `ranges`, or NO_RANGE
    ranges: np.ndarray  # (ranges, 3): the first place, the end, and the least cost there with no history
    place_start: np.ndarray  # (states + 1,)
    place: np.ndarray  # ascending within a state
    place_cost: np.ndarray  # int16

    def fits(self, graph: Graph, ngram: Automaton) -> bool:
        """Whether stored indices are in range. The search follows them unchecked."""
        return not len(self.node_range) or (
            len(self.node_range) == len(graph.pdf)
            and self.ranges.shape[1:] == (3,)
            and NO_RANGE <= self.node_range.min() <= self.node_range.max() < len(self.ranges)
            and len(self.place_start) == len(ngram.arc_start)
            and 0 <= self.place_start.min() <= self.place_start.max() <= len(self.place) == len(self.place_cost)
        )


_NO_IDS = np.zeros(0, np.int32)
NO_LOOK_AHEAD = LookAhead(_NO_IDS, np.zeros((0, 3), np.int32), _NO_IDS, _NO_IDS, np.zeros(0, np.int16))


@kernel
def _placed_arcs(ngram: Automaton, first_place: np.ndarray, places: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """State, place and cost of each n-gram's pronunciations, packed so that they sort in that order."""
    size = 0
    for word in ngram.arc_word:
        size += first_place[word + 1] - first_place[word]
    packed, size = np.zeros(size, np.int64), 0
    for state in range(len(ngram.arc_start) - 1):
        for arc in range(ngram.arc_start[state], ngram.arc_start[state + 1]):
            word = ngram.arc_word[arc]
            for index in range(first_place[word], first_place[word + 1]):
                cost = min(max((_OFFSET + costs[places[index]] - ngram.arc_logprob[arc]) * _UNITS, 0), _MAX_COST)
                packed[size] = state << 36 | places[index] << 15 | np.int64(cost)
                size += 1
    return packed


def build_look_ahead(graph: Graph, node_arcs: np.ndarray, words: WordRanges, ngram: Automaton) -> LookAhead:
    """`node_arcs` are the network arcs of the graph's emitting nodes. A model without histories needs none."""
    if len(ngram.backoff_state) < 2 or not len(words.word):
        return NO_LOOK_AHEAD
    places = np.argsort(words.word, kind="stable")
    first_place = np.searchsorted(words.word[places], np.arange(ngram.arc_start[1] + 1))
    packed = _placed_arcs(ngram, first_place, places, words.cost)
    packed.sort()
    place_start = np.searchsorted(packed, np.arange(len(ngram.arc_start)) << 36).astype(np.int32)
    place, place_cost = (packed >> 15 & 2**21 - 1).astype(np.int32), (packed & _MAX_COST).astype(np.int16)

    # A junction has the range of all that it leads to, and none if it leads to anything without one.
    n_junctions = int(np.count_nonzero(graph.pdf == JUNCTION))
    onward = node_arcs[graph.arc_target[: graph.first_arc[n_junctions]] - n_junctions]
    low = np.append(words.low, np.minimum.reduceat(words.low[onward], graph.first_arc[:n_junctions]))
    high = np.append(words.high, np.maximum.reduceat(words.high[onward], graph.first_arc[:n_junctions]))
    keys, numbers = np.unique(np.where(low < 0, -1, low.astype(np.int64) << 32 | high), return_inverse=True)
    bounds = np.column_stack([keys >> 32, keys & 2**32 - 1])[1:]  # The first is that of silence.
    least = np.minimum.reduceat(np.append(place_cost[: place_start[1]], 0), bounds.ravel())[::2]
    node_range = np.append(numbers[len(words.low) :], numbers[node_arcs]) - 1
    ranges = np.column_stack([bounds, least]).astype(np.int32)
    return LookAhead(node_range.astype(np.int32), ranges, place_start, place, place_cost)


@subroutine
def _first_from(place: np.ndarray, low: int, high: int, wanted: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if place[np.uint64(middle)] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@subroutine
def _slot(steps: np.ndarray, history: int, key: int) -> int:
    mixed = np.uint64(key + history * 1000003) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
    return mixed & np.uint64(len(steps) - 1)  # type: ignore[return-value]


@subroutine
def enter_range(table: LookAhead, ngram: Automaton, steps: np.ndarray, history: int, row: int) -> np.void:
    """A step to the history that still matters, with the back-off weight `paid` for it and the look-ahead.

    `steps` remembers recent answers. It starts as zeros, which stand for nothing as the history is never 0.
    """
    step = steps[_slot(steps, history, row)]
    if step.history == history and step.key == row:
        return step
    low, high, unigram = table.ranges[row, 0], table.ranges[row, 1], table.ranges[row, 2] / _UNITS
    state, kept, paid, backoff, best = history, 0, 0.0, 0.0, -np.inf
    while state:
        end = table.place_start[state + 1]
        first = _first_from(table.place, table.place_start[state], end, low)
        if first < end and table.place[first] < high:
            least = np.int16(_MAX_COST)
            for index in range(first, _first_from(table.place, first, min(end, first + high - low), high)):
                least = min(least, table.place_cost[np.uint64(index)])
            best, kept = max(best, backoff - least / _UNITS), kept or state
        if kept:
            backoff += ngram.backoff_logprob[state]
        else:
            paid += ngram.backoff_logprob[state]
        state = ngram.backoff_state[state]
    step.history, step.key, step.next, step.paid = history, row, kept, paid
    step.ahead = max(best + unigram, backoff)
    return step


@subroutine
def end_word(ngram: Automaton, steps: np.ndarray, history: int, word: int) -> np.void:
    """A step to the next history, with the log probability that is `paid` beyond the word's unigram."""
    step = steps[_slot(steps, history, ~word)]
    if step.history != history or step.key != ~word:
        logprob, step.next = ngram_step(ngram, history, word)
        step.history, step.key, step.paid = history, ~word, logprob - ngram.arc_logprob[word]
    return step
