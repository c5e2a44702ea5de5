"""Back-off n-gram models of any order as automata, and their estimation from text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from asrkit.errors import AsrkitError

SENTENCE_START = "<s>"
SENTENCE_END = "</s>"
LOG_ZERO = -99 * np.log(10)  # ARPA's stand-in for a probability of zero.


@dataclass(frozen=True, eq=False)
class NGramModel:
    """A state is a history. A word takes the state's arc if it has one, else the back-off link and tries again.

    State 0 is the empty history, and its arc i is word i. A history that no n-gram extends has no state: its
    back-off weight is part of the arcs and links that would enter it. Only `start` can be a state without arcs.
    A link leads to a lower-numbered state. Logarithms are natural.
    """

    words: list[str]  # With "</s>", without "<s>".
    start: int  # The state after "<s>".
    arc_start: np.ndarray  # int32 (states + 1): state s has the arcs from arc_start[s] up to arc_start[s + 1].
    arc_word: np.ndarray  # int32 (arcs), ascending within a state.
    arc_logprob: np.ndarray  # float32 (arcs)
    arc_next: np.ndarray  # int32 (arcs): the longest suffix that is a state; 0 after "</s>".
    backoff_state: np.ndarray  # int32 (states); 0 for state 0.
    backoff_logprob: np.ndarray  # float32 (states)

    @cached_property
    def word_ids(self) -> dict[str, int]:
        """Each word's index in `words`."""
        return {word: index for index, word in enumerate(self.words)}

    def step(self, state: int, word: int) -> tuple[float, int]:
        """The log weight of a word id in a state, and the state that follows."""
        total = 0.0
        while True:
            first, end = self.arc_start[state : state + 2]
            arc = first + np.searchsorted(self.arc_word[first:end], word)
            if arc < end and self.arc_word[arc] == word:
                return total + float(self.arc_logprob[arc]), int(self.arc_next[arc])
            if state == 0:
                raise AsrkitError(f"The language model has no word with id {word}.")
            total += float(self.backoff_logprob[state])
            state = self.backoff_state[state]

    def lists_bigram(self, first: str, second: str) -> bool:
        """Whether the pair has an arc of its own, and so needs no back-off."""
        state = self.arc_next[self.word_ids[first]]
        return bool(state) and self.word_ids[second] in self.arc_word[slice(*self.arc_start[state : state + 2])]

    def logprob(self, sentence: Iterable[str]) -> float:
        """The log probability of the words and the sentence end. It is -inf if the model lacks one of them."""
        total, state = 0.0, self.start
        for word in (*sentence, SENTENCE_END):
            if word not in self.word_ids:
                return -np.inf
            weight, state = self.step(state, self.word_ids[word])
            total += weight
        return total

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain arrays for an `.npz` file."""
        # Fixed-width strings would give every word the size of the longest.
        words = np.frombuffer("\n".join(self.words).encode(), np.uint8)
        return {"words": words} | {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)[1:]}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "NGramModel":
        """The inverse of `to_arrays`. Other keys are ignored."""
        try:
            tables = (arrays[field.name] for field in fields(cls)[2:])
            model = cls(arrays["words"].tobytes().decode().split("\n"), int(arrays["start"]), *tables)
            if model._is_walkable():
                return model
        except (KeyError, IndexError, TypeError, ValueError):
            pass
        raise AsrkitError("The stored language model is damaged. Copy it again, or redo the step that made it.")

    def _is_walkable(self) -> bool:
        """Compiled searches follow these indices unchecked."""
        states, arcs, size = len(self.backoff_state), len(self.arc_word), len(self.words)
        return bool(
            SENTENCE_END in self.words
            and 0 <= self.start < states == len(self.backoff_logprob) == len(self.arc_start) - 1
            and arcs == len(self.arc_next) == len(self.arc_logprob) == self.arc_start[-1]
            and self.arc_start[0] == 0
            and np.all(np.diff(self.arc_start) >= 0)
            and np.array_equal(self.arc_word[: self.arc_start[1]], np.arange(size))
            and np.all((self.arc_word >= 0) & (self.arc_word < size) & (self.arc_next >= 0) & (self.arc_next < states))
            and np.all((self.backoff_state >= 0) & (self.backoff_state < np.arange(states).clip(1)))
        )


class NGrams(NamedTuple):
    """The n-grams of one order, as an ARPA section lists them, in natural logarithms."""

    ids: np.ndarray  # (n-grams, order): word ids, with the vocabulary's size for "<s>".
    logprob: np.ndarray
    backoff: np.ndarray


def build_ngram(words: list[str], tables: Sequence[NGrams]) -> NGramModel:
    """Make the automaton from tables of order 1, 2 and so on, whose rows may be in any order.

    "<s>" may only begin an n-gram and "</s>" only end one. A context that is not listed gets its backed-off
    probability, and a word without a unigram gets LOG_ZERO.
    """
    base = len(words) + 1
    keys, levels, logprob, backoff = _make_trie(words, tables)
    parent, word = (part.astype(np.int32) for part in np.divmod(keys, base))
    start_node = base
    is_state = np.zeros(len(keys), bool)
    is_state[parent[1:]] = True
    is_state[start_node] |= backoff[start_node] != 0  # No arc enters it that could carry the weight.
    state = np.cumsum(is_state, dtype=np.int32) - 1

    suffix = np.zeros(len(keys), np.int32)  # The longest proper suffix that is a node.
    folded = np.zeros(len(keys), np.float32)  # The back-off weights from a node down to the first state.
    for level in levels:
        if level.start > start_node:
            suffix[level], weight = _find_suffixes(keys, base, suffix, backoff, parent[level], word[level])
            logprob[level] = np.where(np.isnan(logprob[level]), weight + logprob[suffix[level]], logprob[level])
        state[level] = np.where(is_state[level], state[level], state[suffix[level]])
        folded[level] = np.where(is_state[level], 0, backoff[level] + folded[suffix[level]])

    is_arc = np.ones(len(keys), bool)
    is_arc[[0, start_node]] = False
    return NGramModel(
        words=words,
        start=int(state[start_node]),
        arc_start=np.searchsorted(state[parent[is_arc]], np.arange(is_state.sum() + 1)).astype(np.int32),
        arc_word=word[is_arc],
        arc_logprob=(logprob + folded)[is_arc],
        arc_next=state[is_arc],
        backoff_state=state[suffix[is_state]],
        backoff_logprob=backoff[is_state] + folded[suffix[is_state]],
    )


def _make_trie(words: list[str], tables: Sequence[NGrams]) -> tuple[np.ndarray, list[slice], np.ndarray, np.ndarray]:
    """Number the n-grams and their prefixes, so that the keys `parent * (words + 1) + word` ascend.

    Node 0 is the root. Returns the keys, each order's nodes, and their weights; an unlisted node's logprob is NaN.
    """
    base = len(words) + 1
    keys, levels = [np.arange(-1, base)], [slice(1, base + 1)]
    nodes = [table.ids[:, 0] + 1 for table in tables]
    for column in range(1, len(tables)):
        wanted = [nodes[k].astype(np.int64) * base + tables[k].ids[:, column] for k in range(column, len(tables))]
        ordered = np.sort(np.concatenate(wanted))
        keys.append(ordered[np.diff(ordered, prepend=-1) > 0])
        levels.append(slice(levels[-1].stop, levels[-1].stop + len(keys[-1])))
        nodes[column:] = [(levels[-1].start + np.searchsorted(keys[-1], key)).astype(np.int32) for key in wanted]

    logprob = np.full(levels[-1].stop, np.nan, np.float32)
    logprob[: base + 1] = LOG_ZERO
    backoff = np.zeros_like(logprob)
    for node, table in zip(nodes, tables, strict=True):
        weights = table.logprob.astype(np.float32, copy=False), table.backoff.astype(np.float32, copy=False)
        logprob[node], backoff[node] = weights
        if (clash := (logprob[node] != weights[0]) | (backoff[node] != weights[1])).any():
            ngram = " ".join([*words, SENTENCE_START][index] for index in table.ids[clash.argmax()])
            raise AsrkitError(f"the n-gram '{ngram}' is listed twice with different weights. Remove one.")
        backoff[node[table.ids[:, -1] == words.index(SENTENCE_END)]] = 0
    backoff[levels[-1]] = 0  # The longest n-grams are never histories.
    return np.concatenate(keys), levels, logprob, backoff


def _find_suffixes(
    keys: np.ndarray, base: int, suffix: np.ndarray, backoff: np.ndarray, history: np.ndarray, word: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Back off from each history until its word is listed. Returns the nodes found, and the weights on the way."""
    found, weight = np.zeros(len(word), np.int32), np.zeros(len(word), np.float32)
    waiting = np.arange(len(word), dtype=np.int32)
    while len(waiting):
        weight[waiting] += backoff[history]
        history = suffix[history]
        wanted = history.astype(np.int64) * base + word[waiting]
        found[waiting] = np.searchsorted(keys[:-1], wanted)
        missed = keys[found[waiting]] != wanted
        waiting, history = waiting[missed], history[missed]
    return found, weight


def uniform_ngram(words: Iterable[str]) -> NGramModel:
    """A word loop: every word, and the sentence end, is equally likely anywhere."""
    return estimate_ngram([], 1, words)


def estimate_ngram(
    sentences: Iterable[Sequence[str]], order: int, vocabulary: Iterable[str] = (), *, modified: bool = False
) -> NGramModel:
    """Interpolated Kneser-Ney, with one discount for each order or, if `modified`, three (Chen and Goodman, 1998).

        p(w | h) = (c(h w) - D) / c(h) + D * followers(h) / c(h) * p(w | h without its oldest word)

    Below the highest order, c counts distinct preceding words. The usual D = n1 / (n1 + 2 n2) has one added to n1
    and n2, which keeps it strictly between 0 and 1 on any text. Unigrams are interpolated with a uniform
    distribution, so that words of `vocabulary` which the text lacks stay possible.
    """
    if order < 1:
        raise AsrkitError(f"An n-gram model needs an order of at least 1, not {order}.")
    text = list(sentences)
    seen = {word for sentence in text for word in sentence}
    if marks := seen & {SENTENCE_START, SENTENCE_END}:
        raise AsrkitError(f"The text holds {min(marks)}, which is reserved for a sentence's edge. Remove it.")
    words = sorted({*seen, *vocabulary, SENTENCE_END} - {SENTENCE_START})
    size = len(words)
    ids = {word: index for index, word in enumerate([*words, SENTENCE_START])}
    tokens = np.fromiter((ids[w] for sentence in text for w in (SENTENCE_START, *sentence, SENTENCE_END)), np.int32)

    # For each order: the distinct n-grams, their counts, and their rows in the order below without the last or
    # the first word. `row` is the n-gram that ends at each token, or -1 where it would cross a sentence's start.
    grams = [np.arange(size + 1, dtype=np.int32)[:, None]]
    counts = [np.bincount(tokens[tokens < size], minlength=size + 1)]
    prefixes, suffixes = [np.zeros(size + 1, int)], [np.zeros(size + 1, int)]
    row = tokens.astype(np.int64)
    while len(grams) < order and len(ends := 1 + np.flatnonzero((row[:-1] >= 0) & (tokens[1:] < size))):
        keys = row[ends - 1] * size + tokens[ends]
        _, first, inverse, count = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        prefixes.append(row[ends[first] - 1])
        suffixes.append(row[ends[first]])
        preceders = np.bincount(suffixes[-1], minlength=len(grams[-1]))
        counts[-1] = np.where(grams[-1][:, 0] == size, counts[-1], preceders)  # Nothing precedes "<s>".
        counts.append(count)
        grams.append(np.column_stack([grams[-1][prefixes[-1]], tokens[ends[first]]]))
        row = np.full_like(row, -1)
        row[ends] = inverse

    probability = np.array([1 / size])
    logprobs, backoffs = [], []
    for count, prefix, suffix in zip(counts, prefixes, suffixes, strict=True):
        removed = _discounts(count, modified)[count.clip(max=3)]
        total = np.bincount(prefix, count, len(probability))
        spare = np.where(total > 0, np.bincount(prefix, removed, len(probability)) / total.clip(1), 1)
        probability = (count - removed) / total.clip(1)[prefix] + spare[prefix] * probability[suffix]
        logprobs.append(np.log(probability))
        backoffs.append(np.log(spare))
    backoffs = [*backoffs[1:], np.zeros(len(probability))]
    return build_ngram(words, list(map(NGrams, grams, logprobs, backoffs)))


def _discounts(count: np.ndarray, modified: bool) -> np.ndarray:
    """What is taken from a count of 0, 1, 2, and 3 or more."""
    frequency = np.bincount(count.clip(max=5), minlength=6) + 1
    single = frequency[1] / (frequency[1] + 2 * frequency[2])
    if not modified:
        return np.array([0, single, single, single])
    counts = np.arange(1, 4)
    estimates = counts - (counts + 1) * single * frequency[counts + 1] / frequency[counts]
    return np.append(0, estimates.clip(min=single))  # On little text an estimate can be negative.
