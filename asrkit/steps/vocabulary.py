"""Giving a trained model other words."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from asrkit.decode.decoder import Grammar
from asrkit.decode.rescoring import Rescorer
from asrkit.errors import AsrkitError
from asrkit.g2p.cache import MIN_CACHED_WORDS
from asrkit.g2p.transcripts import guess_unknown_words
from asrkit.hmm.networks import NO_WORD, PHRASE_JOINER
from asrkit.io.cached import cached, load_mapped, save_mapped
from asrkit.io.files import read_lines, write_text
from asrkit.lang.arpa import read_arpa
from asrkit.lang.lexicon import Lexicon, format_lexicon, in_own_symbols, read_lexicon, scan_lexicon
from asrkit.lang.ngram import NGramModel, uniform_ngram
from asrkit.lang.spelling import Speller, could_match
from asrkit.recognizer import Recognizer
from asrkit.workdir.digests import code_digest, digest, file_digest

T = TypeVar("T")
_MAX_NAMED = 20
_MIN_CACHED_BYTES = 200_000  # Of an ARPA file.


def speller_for(recognizer: Recognizer, transcripts: Iterable[Sequence[str]], lexicon_file: Path | None) -> Speller:
    """For these transcripts only: the entries of a user's file, in the model's phones, and then the model's own."""
    needed = could_match(transcripts)
    extra: Lexicon = {}
    if lexicon_file:
        extra = read_lexicon(lexicon_file, wanted=needed, model_phones=recognizer.model.phones)
    return Speller(extra, recognizer.entries(needed))


def guessing_speller(
    recognizer: Recognizer, transcripts: Sequence[Sequence[str]], lexicon_file: Path | None, language: str | None
) -> Speller:
    """The same, with guesses for the other words. Those that were guessed in training remain guesses."""
    extra, own = speller_for(recognizer, transcripts, lexicon_file).lexicons
    trained = {word: own.pop(word) for word in recognizer.guessed if word in own}

    def whole_lexicon() -> Lexicon:
        given = scan_lexicon(lexicon_file, model_phones=recognizer.model.phones)[0] if lexicon_file else {}
        guessed = set(recognizer.guessed)
        known = {word: entries for word, entries in recognizer.lexicon.items() if word not in guessed}
        # A few corrections would teach a large dictionary's model nothing, and each edit would have it learnt again.
        return known if len(given) < MIN_CACHED_WORDS <= len(known) else known | given

    guesses = guess_unknown_words(transcripts, Speller(extra, own, guesses=trained), whole_lexicon, language)
    return Speller(extra, own, guesses=trained | guesses)


def with_vocabulary(
    recognizer: Recognizer,
    words: Path | Sequence[str] | None = None,
    lexicon: Path | None = None,
    lm: Path | None = None,
    one_word: bool | None = None,
) -> Recognizer:
    """The vocabulary is that of `lm`, else `words`, else `lexicon`, else the model's own.

    Without an n-gram, words or phrases are equally likely, and an utterance is one of them if `one_word`, or else any
    number. By default that stays as the model has it.
    """
    if lm and (words is not None or one_word):
        raise AsrkitError("--lm already says which words may be said, and how many. Leave out --words and --one-word.")
    isolated = recognizer.grammar.isolated if one_word is None else one_word
    if lm:
        return _with_arpa(recognizer, lm, lexicon)
    if words is not None:
        choices, entries = _listed(recognizer, words, lexicon)
    elif lexicon:
        entries = read_lexicon(lexicon, model_phones=recognizer.model.phones)
        choices = set(entries)
    elif isolated != recognizer.grammar.isolated:
        entries = recognizer.entries(set(recognizer.grammar.ngram.words).__contains__)
        choices = set(entries)
    else:
        return recognizer
    return replace(recognizer, vocabulary=entries, grammar=Grammar(uniform_ngram(choices), isolated))


class _Watched(Container[str]):
    """A vocabulary that remembers the words that it was asked for."""

    def __init__(self, vocabulary: Container[str]) -> None:
        self.vocabulary = vocabulary
        self.asked: list[tuple[str]] = []

    def __contains__(self, word: object) -> bool:
        self.asked.append((str(word),))
        return word in self.vocabulary


def _with_arpa(recognizer: Recognizer, lm: Path, lexicon_file: Path | None) -> Recognizer:
    def read() -> Recognizer:
        extra, faults = scan_lexicon(lexicon_file, model_phones=recognizer.model.phones) if lexicon_file else ({}, [])
        speller = Speller(extra, recognizer.lexicon)
        ngram = read_arpa(lm, watched := _Watched(speller))
        if faults:
            speller_for(recognizer, watched.asked, lexicon_file)  # Refuses the faults that concern the n-gram's words.
        return replace(recognizer, vocabulary=speller.lexicon(ngram.words), grammar=Grammar(ngram))

    def save(folder: Path, made: Recognizer) -> None:
        write_text(folder / "lexiconp.txt", format_lexicon(in_own_symbols(made.lexicon)))
        save_mapped(folder, made.grammar.ngram.to_arrays())

    def load(folder: Path) -> Recognizer:
        grammar = Grammar(NGramModel.from_arrays(load_mapped(folder)))
        return replace(recognizer, vocabulary=(folder / "lexiconp.txt").resolve(strict=True), grammar=grammar)

    return _cached_arpa("ngrams", [lm, lexicon_file, recognizer.vocabulary, recognizer.model.phones], read, save, load)


def rescorer_for(grammar: Grammar, lm: Path) -> Rescorer:
    """With the ARPA model `lm` as the new one. Its words need not have the grammar's letter case."""
    words = grammar.ngram.words
    if grammar.isolated or any(PHRASE_JOINER in word for word in words):
        raise AsrkitError("--rescore needs a grammar of sentences, not of one word or of phrases. Use --lm instead.")
    folded = {word.casefold() for word in words}

    def read() -> NGramModel:
        return read_arpa(lm, _Folded(folded))

    def save(folder: Path, ngram: NGramModel) -> None:
        save_mapped(folder, ngram.to_arrays())

    new = _cached_arpa("rescoring", [lm, words], read, save, lambda folder: NGramModel.from_arrays(load_mapped(folder)))
    ids = {word.casefold(): index for index, word in enumerate(new.words)}
    return Rescorer(grammar.ngram, new, [new.word_ids.get(word, ids.get(word.casefold(), NO_WORD)) for word in words])


class _Folded(Container[str]):
    def __init__(self, folded: set[str]) -> None:
        self.folded = folded

    def __contains__(self, word: object) -> bool:
        return str(word).casefold() in self.folded


def _cached_arpa(
    kind: str, sources: list[Any], read: Callable[[], T], save: Callable[[Path, T], None], load: Callable[[Path], T]
) -> T:
    """What is made of a large ARPA file, the first of the `sources`. A pipe can be read only once."""
    files = [each for each in sources if isinstance(each, Path)]
    if not all(file.is_file() for file in files) or files[0].stat().st_size < _MIN_CACHED_BYTES:
        return read()
    contents = [file_digest(each) if isinstance(each, Path) else each for each in sources]
    return cached(kind, digest([code_digest(__name__), contents]), read, save, load)


def _listed(recognizer: Recognizer, words: Path | Sequence[str], lexicon_file: Path | None) -> tuple[set[str], Lexicon]:
    """The word or phrase of each line, and the entries for their words, as the user spells them."""
    origin = words if isinstance(words, Path) else "words"
    lines = (line for _, line in read_lines(words)) if isinstance(words, Path) else words
    typed = [line.split() for line in lines]
    speller = speller_for(recognizer, typed, lexicon_file)
    phrases = [[word for word in speller.words(line) if word.pronunciations or word.is_unknown] for line in typed]
    if not any(phrases):
        raise AsrkitError(f"{origin}: holds no words. Write a word or a phrase on each line.")
    if unknown := sorted({word.headword for phrase in phrases for word in phrase if word.is_unknown}):
        raise AsrkitError(
            f"{origin}: no pronunciation for {len(unknown)} word(s): {' '.join(unknown[:_MAX_NAMED])}. Remove them, "
            "or give their phones in a file with --lexicon."
        )
    choices = {PHRASE_JOINER.join(word.text for word in phrase) for phrase in phrases if phrase}
    return choices, {word.text: list(word.pronunciations) for phrase in phrases for word in phrase}
