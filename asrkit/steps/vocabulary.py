"""Giving a trained model other words."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from asrkit.decode.decoder import Grammar
from asrkit.decode.spelling import Speller, forms
from asrkit.errors import AsrkitError
from asrkit.io.files import read_lines
from asrkit.lang.lexicon import Lexicon, fold, read_lexicon
from asrkit.lang.ngram import SENTENCE_END, uniform_ngram
from asrkit.recognizer import Recognizer

_MAX_NAMED = 20


def read_extra_lexicon(recognizer: Recognizer, path: Path | None) -> Lexicon:
    """A user's lexicon, checked against the model's phones."""
    lexicon = read_lexicon(path) if path else {}
    recognizer.check_phones(lexicon, path)
    return lexicon


def pronounce(recognizer: Recognizer, words: Iterable[str], extra: Lexicon) -> Lexicon:
    """The words that `extra` or the model's lexicon has, under the spellings given."""
    words = set(words)
    wanted = {fold(form) for word in words for form in forms(word)}
    return Speller(extra, recognizer.entries(lambda word: fold(word) in wanted)).lexicon(words)


def with_vocabulary(
    recognizer: Recognizer,
    words: Path | Sequence[str] | None = None,
    lexicon: Path | None = None,
    lm: Path | None = None,
    one_word: bool | None = None,
) -> Recognizer:
    """The vocabulary is that of `lm`, else `words`, else `lexicon`, else the model's own.

    Without an n-gram, words are equally likely, and an utterance is one of them if `one_word`, or else any number.
    By default that stays as the model has it.
    """
    if lm and (words is not None or one_word):
        raise AsrkitError("--lm already says which words may be said, and how many. Leave out --words and --one-word.")
    isolated = recognizer.grammar.isolated if one_word is None else one_word
    extra = read_extra_lexicon(recognizer, lexicon)
    if lm:
        from asrkit.lang.arpa import read_arpa

        speller = Speller(extra, recognizer.lexicon)
        ngram = read_arpa(lm, speller)
        return replace(recognizer, vocabulary=speller.lexicon(ngram.words), grammar=Grammar(ngram))
    if words is not None:
        chosen = _listed(recognizer, words, extra)
    elif extra:
        chosen = extra
    elif isolated != recognizer.grammar.isolated:
        chosen = pronounce(recognizer, set(recognizer.grammar.ngram.words) - {SENTENCE_END}, {})
    else:
        return recognizer
    return replace(recognizer, vocabulary=chosen, grammar=Grammar(uniform_ngram(chosen), isolated))


def _listed(recognizer: Recognizer, words: Path | Sequence[str], extra: Lexicon) -> Lexicon:
    origin = words if isinstance(words, Path) else "words"
    lines = (line for _, line in read_lines(words)) if isinstance(words, Path) else words
    listed = {word for line in lines for word in line.split()}
    if not listed:
        raise AsrkitError(f"{origin}: holds no words. Write one on each line.")
    found = pronounce(recognizer, listed, extra)
    if unknown := sorted(listed - found.keys()):
        raise AsrkitError(
            f"{origin}: no pronunciation for {len(unknown)} word(s): {' '.join(unknown[:_MAX_NAMED])}. Remove them, "
            "or give their phones in a file with --lexicon."
        )
    return found
