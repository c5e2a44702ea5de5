"""Finding people's words, with their capitals and punctuation, in a lexicon."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property

from asrkit.lang.lexicon import Lexicon, Pronunciation, fold

_SPOKEN_MARKS = "&%#@/§"  # Unicode counts these as punctuation, but they are read aloud.
_MARKER = re.compile(r"\[.+\]")  # [noise] is not the word "noise".


def _marks(word: str) -> str:
    return "".join(c for c in word if unicodedata.category(c)[0] == "P" and c not in _SPOKEN_MARKS)


def is_punctuation(word: str) -> bool:
    """Whether the word is only marks that have no sound, such as a dash."""
    return _marks(word) == word


def forms(word: str) -> list[str]:
    """The word; then without the punctuation around it, first keeping apostrophes, as in 'tis and dogs'."""
    if _MARKER.fullmatch(word):
        return [word]
    marks = _marks(word)
    return [word, word.strip("".join(c for c in marks if fold(c) != "'")), word.strip(marks)]


class Speller:
    """Looks words up in lexicons, of which the first that knows a word wins."""

    def __init__(self, *lexicons: Lexicon) -> None:
        self.lexicons = lexicons

    @cached_property
    def _folded(self) -> list[Lexicon]:
        """A folded spelling that stands for differently pronounced words has no pronunciation."""
        tables: list[Lexicon] = [{} for _ in self.lexicons]
        for lexicon, table in zip(self.lexicons, tables, strict=True):
            for word, pronunciations in lexicon.items():
                if table.setdefault(key := fold(word), pronunciations) != pronunciations:
                    table[key] = []
        return tables

    def find(self, word: str) -> list[Pronunciation]:
        """The pronunciations of the first form that is known exactly or, failing that, when folded."""
        for form in forms(word):
            for index, lexicon in enumerate(self.lexicons):
                if found := lexicon.get(form) or self._folded[index].get(fold(form)):
                    return found
        return []

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and bool(self.find(word))

    def lexicon(self, words: Iterable[str]) -> Lexicon:
        """The words that can be found, under the spellings given."""
        return {word: found for word in sorted(set(words)) if (found := self.find(word))}
