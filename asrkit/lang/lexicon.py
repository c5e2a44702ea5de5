"""Pronunciation lexicons, and the words of a corpus that one lacks."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from asrkit.config import Config
from asrkit.data.faults import RESERVED_WORDS, Fault, checked_lines, raise_fatal
from asrkit.io.files import format_tsv, write_text
from asrkit.lang.letters import Alphabet, letters_of
from asrkit.lang.lexicon_lines import ESCAPED_HASH, LexiconLines, check_phone, first_csv_row, needs_variant_number
from asrkit.lang.relatives import nearest_relative
from asrkit.lang.typed_text import APOSTROPHES, fold, group_notes, note_in
from asrkit.progress import log

SILENCE = "SIL"
SPOKEN_NOISE = "SPN"
MAX_EXAMPLES = 3


class Pronunciation(NamedTuple):
    """One way to say a word."""

    phones: tuple[str, ...]
    probability: float = 1.0
    symbols: tuple[str, ...] | None = None  # the user's own, if a model's phones stand in for some


Lexicon = dict[str, list[Pronunciation]]


class LexiconConfig(Config, frozen=True):
    """How a lexicon file is read."""

    probabilities: Annotated[
        bool, Meta(description="Every line has a probability, so 1 is never a phone there. True of lexiconp.txt.")
    ] = False
    strip_stress: Annotated[bool, Meta(description="Read AH0, AH1 and AH2 as AH. Phones such as 2 stay.")] = False
    letters: Annotated[
        bool, Meta(description="Use each word's letters as its phones. The file need only list the words.")
    ] = False
    exact_letters: Annotated[
        bool, Meta(description="With `letters`, capitals and all punctuation are letters of their own.")
    ] = False


DEFAULT_LEXICON = LexiconConfig()


class UnknownWord(NamedTuple):
    """A word that the lexicon lacks: how often it occurs, some utterances that hold it, and a likely cause."""

    word: str
    occurrences: int
    examples: tuple[str, ...]
    hint: str


def read_lexicon(
    path: Path,
    config: LexiconConfig = DEFAULT_LEXICON,
    wanted: Callable[[str], bool] | None = None,
    *,
    needed: Callable[[str], bool] | None = None,
    model_phones: Collection[str] | None = None,
) -> Lexicon:
    """Read lines of a word and its phones. Words and pronunciations come sorted. One error lists every fault.

    Taking only the `wanted` words of a large dictionary is several times quicker. A faulty entry is left out if its
    word is not `needed`. With `model_phones`, pronunciations are put in those phones.
    """
    lexicon, faults = scan_lexicon(Path(path), config, wanted, needed=needed, model_phones=model_phones)
    raise_fatal(faults)
    if faults:
        log.info(f"Left out {len(faults)} unusable entries for words that are not used. The first: {faults[0].message}")
    return lexicon


def scan_lexicon(
    path: Path,
    config: LexiconConfig = DEFAULT_LEXICON,
    wanted: Callable[[str], bool] | None = None,
    *,
    needed: Callable[[str], bool] | None = None,
    model_phones: Collection[str] | None = None,
) -> tuple[Lexicon, list[Fault]]:
    """Return the entries that can be read, and the faults of the others."""
    faults: list[Fault] = []
    numbered = [(number, line, faults.pop() if faults else None) for number, line in checked_lines(path, faults)]
    has_probabilities = config.probabilities or path.name.lower().removesuffix(".gz") == "lexiconp.txt"
    texts = [line for _, line, _ in numbered]
    if (row := first_csv_row(texts)) is not None:
        message = (
            f"{path}:{numbered[row][0]}: commas, semicolons or quotes set off the word, as in a CSV file. Save it as "
            "tab-separated text without quotes: the word, then its phones with spaces between them."
        )
        return {}, [Fault(message)]
    lines = LexiconLines(texts, has_probabilities, model_phones or ())
    read_phone = cache(lambda phone: _read_phone(phone, config.strip_stress))
    known = set(model_phones or ())
    nearest = cache(lambda phone: nearest_phone(phone, known))
    lexicon: Lexicon = {}
    for number, line, fault in numbered:
        if not (entry := lines.headword(line)):
            continue
        word, rest = entry
        if word in RESERVED_WORDS:  # Sphinx and HTK list sentence marks. Here the grammar supplies them.
            continue
        if wanted and not wanted(word):
            continue
        try:
            phones, probability = ([], 1.0) if config.letters else lines.pronunciation(word, rest)
            pronunciation = Pronunciation(tuple(map(read_phone, phones)), probability)
            if model_phones and not known.issuperset(pronunciation.phones):
                pronunciation = _in_model_phones(word, pronunciation, model_phones, nearest)
        except ValueError as error:
            fault = fault or Fault(f"{path}:{number}: {error}")
        if fault:
            faults.append(Fault(fault.message, fatal=not needed or needed(word)))
        else:
            lexicon.setdefault(word, []).append(pronunciation)
    if config.letters:
        lexicon = _spell_listed(list(lexicon), config.exact_letters)
    if not lexicon and not wanted:
        faults = [Fault(fault.message) for fault in faults]
        faults = faults or [Fault(f"{path}: holds no words. Write one word and its phones on each line.")]
    return {word: _merge(lexicon[word]) for word in sorted(lexicon)}, faults


def _read_phone(phone: str, strip_stress: bool) -> str:
    check_phone(phone)
    if strip_stress:
        phone = _without_stress(phone)
    return SILENCE if phone.upper() == SILENCE else phone


def _without_stress(phone: str) -> str:
    return re.sub(r"(?<=[^\W\d_])[012]$|^[ˈˌ](?=.)", "", phone)


def nearest_phone(phone: str, phones: Collection[str]) -> str | None:
    """The phone itself, or the one of `phones` that can stand in for it."""
    for same in (phone, _without_stress(phone)):
        if same in phones:
            return same
    return nearest_relative(phone, phones)


def in_model_phones(lexicon: Lexicon, model_phones: Collection[str]) -> Lexicon:
    """The lexicon as `read_lexicon` gives it for a model that has each phone or a relative."""
    nearest = cache(lambda phone: nearest_phone(phone, model_phones))
    return {
        word: _merge([_in_model_phones(word, entry, model_phones, nearest) for entry in entries])
        for word, entries in in_own_symbols(lexicon).items()
    }


def _in_model_phones(
    word: str, pronunciation: Pronunciation, model_phones: Collection[str], nearest: Callable[[str], str | None]
) -> Pronunciation:
    phones = []
    for symbol in pronunciation.phones:
        if not (phone := nearest(symbol)):
            raise ValueError(
                f"{word} has the phone {symbol}, which the model lacks. Use only {' '.join(model_phones)}."
            )
        phones.append(phone)
    return Pronunciation(tuple(phones), pronunciation.probability, pronunciation.phones)


def _merge(pronunciations: list[Pronunciation]) -> list[Pronunciation]:
    """Sort, and keep the likeliest of those with the same phones. Among equals, AH0 wins over AH1."""
    if len(pronunciations) == 1:
        return pronunciations
    ordered = sorted(pronunciations, key=_sort_key)
    return [next(alike) for _, alike in groupby(ordered, key=lambda entry: entry.phones)]


def _sort_key(entry: Pronunciation) -> tuple[object, ...]:
    return entry.phones, -entry.probability, entry.symbols or entry.phones


def format_lexicon(lexicon: Lexicon, *, probabilities: bool = True) -> str:
    """The text of a lexicon file: a word, its probability if asked for, and its phones on each line."""
    separator = "\t" if any(" " in word for word in lexicon) else " "
    lines = []
    for word in sorted(lexicon):
        label = f"{word}(1)" if needs_variant_number(word) else word
        for entry in lexicon[word]:
            fields = [ESCAPED_HASH if phone == "#" else phone for phone in entry.phones]
            if probabilities:
                fields.insert(0, str(float(entry.probability)))
            lines.append(f"{label}{separator}{' '.join(fields)}\n")
    return "".join(lines)


def in_own_symbols(lexicon: Lexicon) -> Lexicon:
    """The pronunciations as the user wrote them, before a model's phones stood in for any."""
    return {
        word: [Pronunciation(entry.symbols or entry.phones, entry.probability) for entry in entries]
        for word, entries in lexicon.items()
    }


def write_lexicon(path: Path, lexicon: Lexicon) -> None:
    """Write the layout of Kaldi's `lexiconp.txt`."""
    write_text(Path(path), format_lexicon(lexicon))


def letter_lexicon(words: Iterable[str], exact: bool = False) -> Lexicon:
    """Spell each word in one case and without sentence punctuation, unless `exact`. Notes get the one phone SPN.

    Give every word of the text, not each once, as how often a mark is used shows whether it is a letter.
    """
    typed = [word for word in words if word not in RESERVED_WORDS]
    headwords = set(typed)
    if not exact:
        alphabet = Alphabet.of(typed)
        headwords = {headword for word in headwords for headword in alphabet.headwords(word)}
    return {word: [_spell(word)] for word in sorted(headwords)}


def letter_lexicon_of(transcripts: Iterable[Sequence[str]], exact: bool = False) -> Lexicon:
    """The same for whole transcripts, in which a note may have several words."""
    return letter_lexicon((word for words in transcripts for word in (words if exact else group_notes(words))), exact)


def letter_pronunciations(words: Iterable[str], lexicon: Lexicon) -> Lexicon:
    """If the lexicon's phones are its words' letters, spell those of these words that need no other letters."""
    if not all(
        fold("".join(entry.phones)) == fold("".join(_spell(word).phones)) for word, (entry, *_) in lexicon.items()
    ):
        return {}
    letters = set(phones_of(lexicon))
    spelled: Lexicon = {}
    for word in words:
        for entry in map(_spell, (word, fold(word), word.upper())):
            if letters.issuperset(entry.phones):
                spelled.setdefault(word, [entry])
    return spelled


def _spell(word: str) -> Pronunciation:
    return Pronunciation((SPOKEN_NOISE,) if note_in(word) else letters_of(word))


def _spell_listed(words: list[str], exact: bool) -> Lexicon:
    """The words of a list keep their spelling as headwords."""
    if exact:
        return {word: [_spell(word)] for word in words}
    alphabet = Alphabet.of(words)
    return {word: [_spell(plain)] for word in words if (plain := "".join(alphabet.headwords(word)))}


def phones_of(lexicon: Lexicon) -> list[str]:
    """SILENCE, then the lexicon's other phones, sorted."""
    phones = {phone for entries in lexicon.values() for entry in entries for phone in entry.phones}
    return [SILENCE, *sorted(phones - {SILENCE})]


def unknown_words(transcripts: Mapping[str, Sequence[str]], lexicon: Lexicon) -> list[UnknownWord]:
    """List the words of `transcripts` (utterance id to words) that the lexicon lacks, commonest first."""
    counts: Counter[str] = Counter()
    examples: dict[str, list[str]] = {}
    for key in sorted(transcripts):
        for word in transcripts[key]:
            if word not in lexicon:
                counts[word] += 1
                seen = examples.setdefault(word, [])
                if len(seen) < MAX_EXAMPLES and key not in seen:
                    seen.append(key)
    folded = {fold(word): word for word in lexicon} if counts else {}
    return [
        UnknownWord(word, counts[word], tuple(examples[word]), _hint(word, folded))
        for word in sorted(counts, key=lambda word: (-counts[word], word))
    ]


def _hint(word: str, folded: Mapping[str, str]) -> str:
    if known := folded.get(fold(word)):
        if known.casefold() == word.casefold():
            return f"the lexicon has {known}: the case differs"
        if known.translate(APOSTROPHES).casefold() == word.translate(APOSTROPHES).casefold():
            return f"the lexicon has {known}: the apostrophe differs"
        return f"the lexicon has {known}: the Unicode form differs"
    parts = "".join(" " if unicodedata.category(c)[0] == "P" and c != "'" else c for c in fold(word)).split()
    if parts and all(part in folded for part in parts):
        return f"the lexicon has {' and '.join(folded[part] for part in parts)}: remove the punctuation"
    return "write numbers as words" if any(map(str.isdigit, word)) else ""


def format_unknown_words(rows: Iterable[UnknownWord]) -> str:
    """Render the rows as tab-separated text with a header."""
    cells = ((word, occurrences, " ".join(examples), hint) for word, occurrences, examples, hint in rows)
    return format_tsv(("word", "count", "utterances", "hint"), cells)
