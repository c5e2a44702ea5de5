"""Splitting a word into the letters that a model knows."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

from asrkit.lang.typed_text import fold

# Unicode has no decomposition for Ethiopic, but lays it out in rows of one consonant with eight vowels.
_ETHIOPIC = {code: chr(code & ~7) + chr(0xE000 + code % 8) for code in range(0x1200, 0x1358)}
# Where this share of the words has digits or inner capitals, they belong to the spelling.
_SYSTEMATIC_SHARE = 0.05
_MAX_UNKNOWN_SHARE = 1 / 3


class Orthography(NamedTuple):
    """What tells sounds apart in a lexicon's words, besides letters and their marks."""

    case: bool  # As in Buckwalter's Arabic, or SAMPA.
    digits: bool  # As tones are written in pinyin.

    @classmethod
    def of(cls, words: Collection[str]) -> "Orthography":
        """The conventions that these words follow."""
        mixed_case = sum(word[1:] != word[1:].lower() and word != word.upper() for word in words)
        with_digits = sum(has_digit(word) and any(map(str.isalpha, word)) for word in words)
        return cls(mixed_case > _SYSTEMATIC_SHARE * len(words), with_digits > _SYSTEMATIC_SHARE * len(words))

    def letters(self, word: str) -> str:
        """The word with its accents and syllable blocks decomposed. It is empty if the word holds a number."""
        if has_digit(word) and not (self.digits and any(map(str.isalpha, word))):
            return ""
        return unicodedata.normalize("NFD", word if self.case else word.casefold()).translate(_ETHIOPIC)


def has_digit(word: str) -> bool:
    """Whether the word has a decimal digit of any script."""
    return re.search(r"\d", word) is not None


class Alphabet:
    """The letters seen in training, and their use for others."""

    def __init__(self, letters: Iterable[str]) -> None:
        self._letters = set(letters)
        self._by_folded = {fold(letter): letter for letter in sorted(self._letters)}

    def respell(self, letters: str) -> str:
        """Replace each unseen letter by a seen relative, or drop it. The result is empty if too many are dropped."""
        respelt = [self._nearest(letter) for letter in letters]
        kept = [bool(new) for old, new in zip(letters, respelt, strict=True) if old.isalnum()]
        if not kept or kept.count(False) > _MAX_UNKNOWN_SHARE * len(kept):
            return ""
        return "".join(respelt)

    def _nearest(self, letter: str) -> str:
        if letter in self._letters:
            return letter
        for relative in (letter, _base_letters(letter)):
            parts = unicodedata.normalize("NFD", fold(relative))
            if all(part in self._by_folded for part in parts):
                return "".join(self._by_folded[part] for part in parts)
        return ""


def _base_letters(letter: str) -> str:
    """What the Unicode name shows a Latin letter to be made from: o for ø, ae for æ."""
    found = re.fullmatch(r"LATIN \w+ (?:LETTER|LIGATURE) (?:\w+ )*?(\w\w?)(?: WITH .*)?", unicodedata.name(letter, ""))
    return found[1] if found else letter
