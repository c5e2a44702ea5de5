"""An n-gram model as compiled searches see it."""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import subroutine
from asrkit.lang.ngram import SENTENCE_END, NGramModel


class Automaton(NamedTuple):
    """The arrays of an `NGramModel`, or empty ones for none."""

    arc_start: np.ndarray
    arc_word: np.ndarray
    arc_logprob: np.ndarray
    arc_next: np.ndarray
    backoff_state: np.ndarray
    backoff_logprob: np.ndarray
    start: int
    end_word: int


_NO_IDS, _NO_SCORES = np.zeros(0, np.int32), np.zeros(0, np.float32)
NO_NGRAM = Automaton(_NO_IDS, _NO_IDS, _NO_SCORES, _NO_IDS, _NO_IDS, _NO_SCORES, 0, 0)


def automaton_of(ngram: NGramModel) -> Automaton:
    """The model's arrays, which are not copied."""
    end_word = ngram.words.index(SENTENCE_END)
    return Automaton._make([*(getattr(ngram, name) for name in Automaton._fields[:-1]), end_word])


@subroutine
def ngram_step(ngram: Automaton, state: int, word: int) -> tuple[float, int]:
    """The word's log probability and the next state."""
    backoff = np.float32(0)
    while state:
        low, high = ngram.arc_start[state], ngram.arc_start[state + 1]
        end = high
        while low < high:
            middle = (low + high) >> 1
            if ngram.arc_word[middle] < word:
                low = middle + 1
            else:
                high = middle
        if low < end and ngram.arc_word[low] == word:
            return backoff + ngram.arc_logprob[low], ngram.arc_next[low]
        backoff += ngram.backoff_logprob[state]
        state = ngram.backoff_state[state]
    return backoff + ngram.arc_logprob[word], ngram.arc_next[word]
