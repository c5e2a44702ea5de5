"""Guessing pronunciations for the words of transcripts that a lexicon lacks."""

from collections.abc import Callable, Iterable, Sequence

from asrkit.g2p.pronounce import pronounce_words
from asrkit.lang.lexicon import Lexicon, letter_pronunciations
from asrkit.lang.numbers import check_language
from asrkit.lang.spelling import Speller

GUESSES = 5  # For each word. The audio chooses among them.


def guess_unknown_words(
    transcripts: Iterable[Sequence[str]], speller: Speller, whole_lexicon: Callable[[], Lexicon], language: str | None
) -> Lexicon:
    """Guesses for the headwords that the speller lacks. The lexicon is asked for only if there are some."""
    if language:
        check_language(language)
    typed = (word for words in transcripts for word in speller.words(words))
    unknown = sorted({word.headword for word in typed if word.is_unknown and not word.is_guessed})
    if not unknown:
        return {}
    lexicon = whole_lexicon()
    spelled = letter_pronunciations(unknown, lexicon)
    return spelled | pronounce_words([word for word in unknown if word not in spelled], lexicon, GUESSES, language)


def spell_out_numbers(letter_lexicon: Lexicon, language: str | None) -> Lexicon:
    """For its headwords that are numbers, the letters of their readings in place of their digits."""
    words = {word: entries for word, entries in letter_lexicon.items() if any(map(str.isalpha, word))}
    return pronounce_words(sorted(letter_lexicon.keys() - words.keys()), words, GUESSES, language)
