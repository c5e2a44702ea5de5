"""From an alignment's frames to its words, its phones and its stretches of untranscribed speech."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrkit.decode.confidence import Token
from asrkit.decode.forced import ClipAlignment
from asrkit.decode.pieces import runs
from asrkit.hmm.alignment import phone_bounds, word_spans
from asrkit.lang.lexicon import SILENCE, SPOKEN_NOISE
from asrkit.lang.spelling import TypedWord
from asrkit.tree.tree import LABELS_PER_PHONE

_WORD_PRIOR_COUNT = 10  # Frames that fit perfectly. Without them, slurred short words would rank below wrong ones.


class AlignedTokens(NamedTuple):
    """One utterance as the user writes it, without silence."""

    words: list[Token]
    phones: list[Token]
    untranscribed: list[Token]
    guesses: list[tuple[str, tuple[str, ...]]]  # each guessed word, with the phones that fitted best


def aligned_tokens(aligned: ClipAlignment, words: Sequence[TypedWord], phones: Sequence[str]) -> AlignedTokens:
    """A note such as [laughter] stands for all the untranscribed sound between the words around it."""
    labels, sums = aligned.labels, np.concatenate([[0], np.cumsum(aligned.fits, dtype=np.float64)]).tolist()
    edges = phone_bounds(labels, np.array([0, len(labels)])).tolist()
    spans, stretches = word_spans(labels), _untranscribed(aligned)
    tokens = AlignedTokens([], [], [], [])

    def token(text: str, begin: int, end: int, guessed: bool, prior_count: int = 0) -> Token:
        fit = (sums[end] - sums[begin]) / (end - begin + prior_count)
        return Token(text, begin, end, fit=round(fit, 2), guessed=guessed)

    before_word: list[list[tuple[int, int]]] = [[] for _ in range(len(words) + 1)]
    for stretch in stretches:
        before_word[bisect_left(spans, stretch)].append(stretch)
    for index, (word, (begin, end)) in enumerate(zip(words, spans, strict=True)):
        if word.is_noise and not word.pronunciations:
            parts = [*before_word[index], (begin, end), *before_word[index + 1]]
            before_word[index], before_word[index + 1] = [], []
            begin, end = parts[0][0], parts[-1][1]
            own, found = [begin, end], [SPOKEN_NOISE]
        else:
            own = edges[bisect_left(edges, begin) : bisect_left(edges, end) + 1]
            found = [phones[labels[start] // LABELS_PER_PHONE] for start in own[:-1]]
        symbols = next((entry.symbols for entry in word.pronunciations if list(entry.phones) == found), None) or found
        audible = [
            token(symbol, *frames, word.is_unknown)
            for symbol, phone, frames in zip(symbols, found, pairwise(own), strict=True)
            if phone != SILENCE
        ]
        if audible:
            tokens.words.append(token(word.text, begin, end, word.is_unknown, _WORD_PRIOR_COUNT))
            tokens.phones.extend(audible)
        if word.is_unknown:
            tokens.guesses.append((word.headword, tuple(symbols)))
    tokens.untranscribed.extend(Token("", *stretch) for own in before_word for stretch in own)
    return tokens


def _untranscribed(aligned: ClipAlignment) -> list[tuple[int, int]]:
    """The filler's stretches, without the silence at their ends."""
    stretches = []
    for begin, end in runs(aligned.labels < 0).tolist():
        speech = (begin + np.flatnonzero(aligned.is_speech[begin:end])).tolist()
        if speech:
            stretches.append((speech[0], speech[-1] + 1))
    return stretches
