"""What may be recognised: words under a grammar, or phones under a phone n-gram."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from asrkit.corpus.config import CorpusConfig
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.decode.decoder import Grammar
from asrkit.errors import AsrkitError
from asrkit.io.files import load_arrays, read_lines, save_arrays
from asrkit.lang.arpa import read_arpa
from asrkit.lang.lexicon import SILENCE, SPOKEN_NOISE, Lexicon, Pronunciation
from asrkit.lang.ngram import NGramModel, estimate_ngram, uniform_ngram
from asrkit.model.acoustic import FORMAT_VERSION
from asrkit.training.training_set import Workspace
from asrkit.workdir.digests import digest, file_digest
from asrkit.workdir.steps import StepResult

Sentences = Sequence[Sequence[str]]
MAX_UNSEEN_WORDS = 5000  # A larger lexicon is a general dictionary, of which the grammar takes only the words seen.
# A general model of a language lacks a tenth or more of the word pairs in new text.
_MIN_NEW_BIGRAMS, _KNOWN_BIGRAM_SHARE = 20, 0.97


@dataclass(frozen=True, eq=False)
class Language:
    """A lexicon, and the step that stored a grammar of its words."""

    lexicon: Lexicon
    isolated: bool
    step: StepResult

    @property
    def key(self) -> str:
        return self.step.key

    @cached_property
    def grammar(self) -> Grammar:
        arrays = load_arrays(self.step.folder / "grammar.npz", FORMAT_VERSION)
        return Grammar(NGramModel.from_arrays(arrays), self.isolated)


def _language(
    space: Workspace, name: str, lexicon: Lexicon, isolated: bool, inputs: object, ngram: Callable[[], NGramModel]
) -> Language:
    def make(folder: Path) -> None:
        save_arrays(folder / "grammar.npz", FORMAT_VERSION, ngram().to_arrays())

    return Language(lexicon, isolated, space.step(name, [name, isolated, inputs], make))


def word_language(space: Workspace, vocabulary: Vocabulary, sentences: Sentences, config: CorpusConfig) -> Language:
    """The user's ARPA model or list of words; else one word an utterance; else an n-gram of the training text."""
    lexicon, files = vocabulary.lexicon, vocabulary.corpus.files
    if files.lm:
        return _arpa_language(space, vocabulary, files.lm)
    isolated = config.grammar == "isolated" or (config.grammar == "auto" and _are_isolated(sentences, vocabulary))
    if files.words:
        listed = _listed_words(files.words, vocabulary)
        return _language(space, "words", lexicon, isolated, [vocabulary.key, listed], lambda: uniform_ngram(listed))
    known = _within(sentences, lexicon)

    def ngram() -> NGramModel:
        noises = {SILENCE, SPOKEN_NOISE}
        spoken = [word for word, entries in lexicon.items() if any(set(entry.phones) - noises for entry in entries)]
        words = spoken if len(spoken) <= MAX_UNSEEN_WORDS else [word for each in known for word in each]
        return uniform_ngram(words) if isolated else estimate_ngram(known, config.ngram_order, words)

    return _language(space, "words", lexicon, isolated, [vocabulary.key, digest(known), config.ngram_order], ngram)


def _arpa_language(space: Workspace, vocabulary: Vocabulary, arpa: Path) -> Language:
    lexicon, speller = vocabulary.lexicon, vocabulary.speller
    inputs = [vocabulary.key, vocabulary.folds_letters, file_digest(arpa)]
    if not vocabulary.folds_letters:
        return _language(space, "words", lexicon, False, inputs, lambda: read_arpa(arpa, lexicon))
    # We chose the headwords' case, so the model's words cannot be expected to have it.
    language = _language(space, "words", lexicon, False, inputs, lambda: read_arpa(arpa, speller))
    return replace(language, lexicon=lexicon | speller.lexicon(language.grammar.ngram.words))


def _are_isolated(sentences: Sentences, vocabulary: Vocabulary) -> bool:
    return all(len(words) == 1 or len(vocabulary.without_noises(words)) == 1 for words in sentences)


def stand_in_language(space: Workspace, given: Language, sentences: Sentences, order: int) -> Language:
    """An n-gram of these sentences alone, over the words of a language that knows more than it should."""
    known = _within(sentences, given.grammar.ngram.word_ids)

    def ngram() -> NGramModel:
        return estimate_ngram(known, order, given.grammar.ngram.words)

    return _language(space, "stand-in-words", given.lexicon, False, [given.key, digest(known), order], ngram)


def phone_language(space: Workspace, vocabulary: Vocabulary, spelled: Sentences, order: int) -> Language:
    """Phones as words, under an n-gram of the training speech's."""
    lexicon = {phone: [Pronunciation((phone,))] for phone in vocabulary.phones[1:]}
    inputs = [vocabulary.phones, digest(spelled), order]
    return _language(space, "phones", lexicon, False, inputs, lambda: estimate_ngram(spelled, order, lexicon))


def knows_sentences(space: Workspace, language: Language, sentences: Sentences, training: Sentences) -> bool:
    """Whether an n-gram was made from these sentences: it lists almost all their word pairs that `training` lacks."""

    def make(_: Path) -> bool:
        ngram = language.grammar.ngram
        seen = {pair for words in training for pair in pairwise(words)}
        new = {pair for words in sentences for pair in pairwise(words) if all(w in ngram.word_ids for w in pair)} - seen
        listed = sum(ngram.lists_bigram(*pair) for pair in new)
        return len(new) >= _MIN_NEW_BIGRAMS and listed >= _KNOWN_BIGRAM_SHARE * len(new)

    return space.step("known-sentences", [language.key, digest(sentences), digest(training)], make).value


def _within(sentences: Sentences, words: Lexicon | dict[str, int]) -> list[list[str]]:
    return [[word for word in sentence if word in words] for sentence in sentences]


def _listed_words(path: Path, vocabulary: Vocabulary) -> list[str]:
    listed = set()
    for number, line in read_lines(path):
        if not (found := vocabulary.speller.find(" ".join(line.split()))):
            raise AsrkitError(f"{path}:{number}: the lexicon lacks {line}. Write one of its headwords on each line.")
        listed.add(found.headword)
    return sorted(listed)
