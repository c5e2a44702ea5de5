"""Pronouncing any token of a transcript: from the lexicon, as a number, in parts, or by a guess."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from asrkit.data.faults import RESERVED_WORDS
from asrkit.g2p.cache import cached_g2p
from asrkit.g2p.letters import has_digit
from asrkit.g2p.model import most_probable
from asrkit.lang.lexicon import Lexicon, Pronunciation
from asrkit.lang.numbers import check_language, find_language, read_number
from asrkit.lang.typed_text import fold

# Each reading of a number is this much as likely as the one before. A word's other pronunciations come after those.
_READING_DECAY = 0.5
_VARIANT_DECAY = 0.1
_MAX_LETTERS = 200
_MARKER = re.compile(r"<.+>|\[.+\]|\{.+\}")
_JOINERS = re.compile(r"[-‐‑–—_]+")
_PUNCTUATION = '.,;:!?"“”„«»'
_NUMBER_OR_LETTERS = re.compile(r"\d+(?:[.,]\d+)*%?|[^\W\d_][^-\d]*")


def pronounce_words(words: Iterable[str], lexicon: Lexicon, count: int = 1, language: str | None = None) -> Lexicon:
    """Up to `count` pronunciations of each word, best first. A word that cannot be pronounced is left out.

    A word that the lexicon has, in any case, keeps its entries. A number has those of its readings, in `language` or
    else the lexicon's. Markers such as `[cough]` are never guessed. A model is learnt only if a word needs it.
    """
    if language:
        check_language(language)
    model = cache(lambda: cached_g2p(lexicon))
    number_language = cache(lambda: language or find_language(lexicon))
    known = {fold(word): word for word in lexicon}

    @cache
    def pronounce(word: str) -> list[Pronunciation]:
        if entries := lexicon.get(word) or lexicon.get(known.get(fold(word), "")):
            return sorted(entries, key=lambda entry: -entry.probability)[:count]
        if word in RESERVED_WORDS or _MARKER.fullmatch(word) or len(word) > _MAX_LETTERS:
            return []
        if has_digit(word) and (readings := read_number(word, number_language())):
            return _pronounce_readings(readings, pronounce, count)
        parts = _JOINERS.split(word.strip(_PUNCTUATION))
        if parts != [word] and all(fold(part) in known or part.isdecimal() for part in parts):
            return _pronounce_readings([parts], pronounce, count)
        if any(map(str.isalpha, word)):
            if guesses := model().guess(word, count):
                return guesses
            # As in mp3 or COVID-19.
            if has_digit(word) and len(parts := _NUMBER_OR_LETTERS.findall(word)) > 1:
                return _pronounce_readings([parts], pronounce, count)
        return []

    return {word: found for word in words if (found := pronounce(word))}


def why_unpronounced(word: str) -> str:
    """The likely cause, and a remedy, for a word that `pronounce_words` left out."""
    if word in RESERVED_WORDS or _MARKER.fullmatch(word):
        return "it is a marker, not a word. Give it the phone SPN in the lexicon, or remove it."
    if len(word) > _MAX_LETTERS:
        return f"it has over {_MAX_LETTERS} letters. Split it into words."
    if has_digit(word):
        return "its number has no reading in the lexicon's language. Write it in words, or name the language."
    return "the lexicon does not show how its letters sound. Add it to the lexicon."


def _pronounce_readings(
    readings: Sequence[Sequence[str]], pronounce: Callable[[str], list[Pronunciation]], count: int
) -> list[Pronunciation]:
    """The best ways to say any of these word sequences, which are in order of likelihood."""
    weights: dict[tuple[str, ...], float] = defaultdict(float)
    for rank, reading in enumerate(readings):
        beam = [Pronunciation((), _READING_DECAY**rank)]
        for word in reading:
            extended = (
                Pronunciation(start.phones + variant.phones, start.probability * _VARIANT_DECAY**place)
                for start in beam
                for place, variant in enumerate(pronounce(word))
            )
            beam = sorted(extended, key=lambda entry: -entry.probability)[:count]
        for entry in beam:
            weights[entry.phones] += entry.probability
    return most_probable(weights, count)
