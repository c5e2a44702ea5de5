"""Capitals, punctuation, dashes and notes in brackets: what people type besides their words."""

import re
import unicodedata
from collections.abc import Container, Iterable, Sequence

APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼ´`", "'"))
_SPOKEN_MARKS = "&%#@/§"  # Unicode counts these as punctuation, but they are read aloud.
_MAX_MARKS_KEPT = 3  # At one end of a headword.

_BRACKETS = ("()", "[]", "{}", "<>", "（）", "［］", "｛｝", "＜＞", "【】", "〔〕", "〈〉", "⟨⟩", "⟦⟧")
_ANY_BRACKET = re.compile(f"[{re.escape(''.join(_BRACKETS))}]")
_NOTE = re.compile(
    r"(?!< )(?:"  # "a < b" opens no note.
    + "|".join(r"{0}(?:[^{0}{1}]|{0}[^{0}{1}]*{1})*{1}".format(*map(re.escape, pair)) for pair in _BRACKETS)
    + ")"
)
_LONG_DASH = re.compile(r"--+|[—―⸺⸻]+")
_DASH = re.compile(r"[-‐‑‒–—―⸺⸻־]+")


def fold(word: str) -> str:
    """The word without differences of case, apostrophe, hyphen or Unicode form."""
    if word.isascii():
        return word.lower().replace("`", "'")
    folded = unicodedata.normalize("NFKC", word.translate(APOSTROPHES)).casefold()
    return folded.replace("\u2010", "-").replace("i\u0307", "i")  # The second is what Turkish İ folds to.


def is_mark(character: str) -> bool:
    """Whether it is punctuation that has no sound."""
    return character in "`´" or (unicodedata.category(character)[0] == "P" and character not in _SPOKEN_MARKS)


def is_punctuation(word: str) -> bool:
    """Whether the word is only marks, such as a dash."""
    return all(map(is_mark, word))


def strip_marks(word: str) -> str:
    """The word without the punctuation around it."""
    return word.strip("".join(filter(is_mark, word)))


def forms(word: str) -> list[str]:
    """The word, then with ever less of the punctuation around it, as some belongs to words such as 'tis and Mr."""
    core = strip_marks(word)
    if core in (word, ""):
        return [word]
    first = word.index(core)
    last = first + len(core)
    starts = range(max(first - _MAX_MARKS_KEPT, 0), first + 1)
    ends = range(last, min(last + _MAX_MARKS_KEPT, len(word)) + 1)
    shorter = sorted((word[start:end] for start in starts for end in ends), key=len, reverse=True)
    return list(dict.fromkeys([word, *shorter]))


def split_at_dashes(word: str) -> list[str]:
    """The parts between hyphens and dashes."""
    return [part for part in _DASH.split(word) if not is_punctuation(part)]


def split_at_long_dashes(word: str) -> list[str]:
    """The parts between the dashes that separate clauses, which never join a compound."""
    return [part for part in _LONG_DASH.split(word) if not is_punctuation(part)]


def note_in(text: str) -> str | None:
    """If the text is a note in brackets with only punctuation around it, that note."""
    match = _NOTE.search(text)
    if match and is_punctuation(text[: match.start()] + text[match.end() :]):
        return match[0]
    return None


def group_notes(words: Sequence[str], headwords: Container[str] = ()) -> Sequence[str]:
    """The words, with each note as one item however many words it has. A bracket in a headword starts no note."""
    text = " ".join(words)
    if not _ANY_BRACKET.search(text):
        return words
    masked = " ".join("x" * len(word) if word in headwords else word for word in words)
    items, done = [], 0
    for match in _NOTE.finditer(masked):
        start, end = match.span()
        if text[start - 1 : start].isalnum() and text[end : end + 1].isalnum():  # As in colo(u)r.
            continue
        while end < len(text) and is_mark(text[end]) and not _ANY_BRACKET.match(text[end]):
            end += 1
        before = text[done:start].rpartition(" ")[2]
        if is_punctuation(before):
            start -= len(before)
        items += [*text[done:start].split(), text[start:end]]
        done = end
    return items + text[done:].split()


def plain_words(words: Iterable[str]) -> list[str]:
    """The words in one case, split at dashes, without notes or the punctuation around them."""
    spoken = (item for item in group_notes(list(words)) if not note_in(item))
    return [fold(strip_marks(part)) for item in spoken for part in split_at_dashes(item)]
