"""Letters as phones: which characters of a corpus are letters, and how its words are spelled in them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from asrkit.lang.typed_text import is_mark, note_in, split_at_dashes, split_at_long_dashes, strip_marks

_CURLY_APOSTROPHES = str.maketrans("’‘", "''")
# Its uses at the ends of words for each use inside one, above which a mark is punctuation. An "e.g." or a missing
# space must not turn every full stop into a phone.
_MAX_EDGE_USES = {".": 1, ",": 1, "!": 10, "?": 10, ";": 10, ":": 10, '"': 10}
_NEVER_FIRST_IF_PUNCTUATION = "!?:;"  # So at a word's start they are clicks or glottal stops.


class Alphabet(NamedTuple):
    """How a corpus's typed words become headwords."""

    marks: frozenset[str]  # punctuation that is a letter at a word's ends too
    lower_case: bool
    words: frozenset[str]  # in lower case, without marks at their ends

    @classmethod
    def of(cls, typed: Iterable[str]) -> "Alphabet":
        """From every word of the text, with each note as one item."""
        inside: Counter[str] = Counter()
        at_edge: Counter[str] = Counter()
        cores = set()
        for item, count in Counter(typed).items():
            for word in [] if note_in(item) else split_at_long_dashes(item.translate(_CURLY_APOSTROPHES)):
                before, core, after = word.partition(strip_marks(word))
                cores.add(core)
                for mark in filter(is_mark, core):
                    inside[mark] += count
                for mark in before:
                    (inside if mark in _NEVER_FIRST_IF_PUNCTUATION else at_edge)[mark] += count
                for mark in after:
                    at_edge[mark] += count
        marks = (m for m in inside if m not in _MAX_EDGE_USES or at_edge[m] <= _MAX_EDGE_USES[m] * inside[m])
        # A corpus that is all in capitals keeps them.
        return cls(frozenset(marks), any(map(str.islower, "".join(cores))), frozenset(map(str.lower, cores)))

    def headwords(self, typed: str) -> list[str]:
        """None for punctuation, and several for words that dashes join."""
        if note := note_in(typed):
            return [note if re.fullmatch(r"<\S+>|\[\S+\]", note) else "[noise]"]
        words = []
        for word in split_at_long_dashes(typed.translate(_CURLY_APOSTROPHES)):
            parts = split_at_dashes(word)
            if len(parts) > 1 and all(strip_marks(part).lower() in self.words for part in parts):
                words += parts
            else:
                words.append(word)
        words = [word.strip("".join(c for c in word if is_mark(c) and c not in self.marks)) for word in words]
        return [word.replace("İ", "i").lower() for word in words] if self.lower_case else words


def letters_of(word: str) -> tuple[str, ...]:
    """A combining mark stays with its letter."""
    letters: list[str] = []
    for character in unicodedata.normalize("NFC", word.replace(" ", "")):
        if letters and unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf"):
            letters[-1] += character
        else:
            letters.append("HASH" if character == "#" else character)
    return tuple(letters)
