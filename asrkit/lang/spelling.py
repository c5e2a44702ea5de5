"""Finding the words of a typed transcript in a lexicon. Every command that reads transcripts does so here."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from asrkit.lang.lexicon import SPOKEN_NOISE, Lexicon, Pronunciation
from asrkit.lang.typed_text import (
    fold,
    forms,
    group_notes,
    is_punctuation,
    note_in,
    split_at_dashes,
    split_at_long_dashes,
    strip_marks,
)


class TypedWord(NamedTuple):
    """A word, a phrase of the lexicon or a note. If the lexicon lacks it, it has guesses or no pronunciations."""

    text: str  # as the user typed it
    headword: str  # the lexicon's or, if there is none, the text without the punctuation around it
    pronunciations: Sequence[Pronunciation] = ()
    is_noise: bool = False
    is_guessed: bool = False

    @property
    def is_unknown(self) -> bool:
        return self.is_guessed or (not self.pronunciations and not self.is_noise)


def lexicon_of(words: Iterable[TypedWord]) -> Lexicon:
    """The entries that the words use."""
    return {word.headword: list(word.pronunciations) for word in words if word.pronunciations}


def is_noise(headword: str, pronunciations: Sequence[Pronunciation]) -> bool:
    """Whether an entry is for a noise, as `[cough] SPN` is."""
    return all(len(entry.phones) == 1 for entry in pronunciations) and note_in(headword) is not None


class Speller:
    """Looks words up in lexicons, of which the first that knows a word wins. `guesses` are for the other words."""

    def __init__(self, *lexicons: Lexicon, guesses: Lexicon | None = None) -> None:
        self.lexicons, self.guesses = lexicons, guesses or {}
        self._headwords = set[str]().union(*lexicons)
        self._looked_up: dict[str, list[TypedWord]] = {}

    def words(self, transcript: Sequence[str]) -> list[TypedWord]:
        """What was said, in order. Marks that stand alone are left out."""
        words = []
        for item in group_notes(transcript, self._headwords):
            if item not in self._looked_up:
                self._looked_up[item] = self._look_up(item)
            words += self._looked_up[item]
        return self._join_phrases(words) if self._phrase_lengths else words

    def training_words(self, transcript: Sequence[str]) -> tuple[str, ...]:
        """Headwords to train on. A note that the lexicon lacks is its word for SPN, or else is left to silence.

        As any sequence of phones, which it is in alignment, a note would teach its noise to those phones.
        """
        headwords = []
        for word in self.words(transcript):
            if word.pronunciations or not word.is_noise:
                headwords.append(word.headword)
            elif self._noise_word:
                headwords.append(self._noise_word)
        return tuple(headwords)

    def find(self, text: str) -> TypedWord | None:
        """The entry for the first of the text's forms that is known exactly or, failing that, when folded."""
        for form in _forms(text):
            for index, lexicon in enumerate(self.lexicons):
                headword = form if form in lexicon else self._folded[index].get(fold(form))
                if not headword and form.istitle() and form.lower() in lexicon:
                    headword = form.lower()
                if headword:
                    return TypedWord(text, headword, lexicon[headword], is_noise(headword, lexicon[headword]))
        return None

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self.find(word) is not None

    def lexicon(self, words: Iterable[str]) -> Lexicon:
        """The words that can be found, under the spellings given."""
        return {word: list(found.pronunciations) for word in sorted(set(words)) if (found := self.find(word))}

    def _look_up(self, text: str) -> list[TypedWord]:
        if found := self.find(text):
            return [found]
        if note := note_in(text):
            return [TypedWord(text, note, is_noise=True)]
        if is_punctuation(text):
            return []
        if len(clauses := split_at_long_dashes(text)) > 1:
            return [word for clause in clauses for word in self._look_up(clause)]
        parts = [self.find(part) for part in split_at_dashes(text)]
        if all(parts):
            return [part for part in parts if part]
        return self._not_in_lexicon(text)

    def _not_in_lexicon(self, text: str) -> list[TypedWord]:
        headword = strip_marks(text)
        return [TypedWord(text, headword, self.guesses.get(headword, ()), is_guessed=headword in self.guesses)]

    def _join_phrases(self, words: list[TypedWord]) -> list[TypedWord]:
        """From the left, take the longest headword of several words."""
        joined, start = [], 0
        while start < len(words):
            word, used = words[start], 1
            for length in self._phrase_lengths.get(fold(strip_marks(word.text)), ()):
                run = words[start : start + length]
                if len(run) == length and (phrase := self.find(" ".join(each.text for each in run))):
                    word, used = phrase, length
                    break
            joined.append(word)
            start += used
        return joined

    @cached_property
    def _phrase_lengths(self) -> dict[str, list[int]]:
        """For each word that starts headwords of several words, their lengths, longest first."""
        lengths: dict[str, set[int]] = {}
        for parts in (word.split() for word in self._headwords if " " in word):
            lengths.setdefault(fold(strip_marks(parts[0])), set()).add(len(parts))
        return {first: sorted(own, reverse=True) for first, own in lengths.items()}

    @cached_property
    def _folded(self) -> list[dict[str, str | None]]:
        """A folded spelling that stands for differently pronounced words has no headword."""
        tables: list[dict[str, str | None]] = [{} for _ in self.lexicons]
        for lexicon, table in zip(self.lexicons, tables, strict=True):
            for word in sorted(lexicon, reverse=True):  # So that lower case comes first.
                first = table.setdefault(key := fold(word), word)
                if first and lexicon[first] != lexicon[word]:
                    table[key] = None
        return tables

    @cached_property
    def _noise_word(self) -> str | None:
        def is_spoken_noise(entries: list[Pronunciation]) -> bool:
            return len(entries[0].phones) == 1 and entries[0].phones[0].upper() == SPOKEN_NOISE

        entries = (item for lexicon in self.lexicons for item in lexicon.items())
        return min((word for word, own in entries if is_spoken_noise(own) and is_noise(word, own)), default=None)


def _forms(text: str) -> list[str]:
    """A note is never the word inside it, but it is the same note in other brackets."""
    if note := note_in(text):
        return [text, note, *(f"{pair[0]}{note[1:-1]}{pair[1]}" for pair in ("[]", "<>", "{}", "()"))]
    return forms(text)


def could_match(transcripts: Iterable[Sequence[str]]) -> Callable[[str], bool]:
    """A quick test for the headwords that a `Speller` might take for these transcripts, which spares reading others."""
    items: set[str] = set()
    for words in transcripts:
        items.update(words, group_notes(words))
    for split in (split_at_long_dashes, split_at_dashes):
        items.update([part for item in items if not note_in(item) for part in split(item)])
    keys = {fold(form) for item in items for form in _forms(item)}
    return lambda headword: fold(headword) in keys or (" " in headword and keys.issuperset(fold(headword).split()))
