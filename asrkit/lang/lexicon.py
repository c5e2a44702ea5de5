"""Pronunciation lexicons, and the words of a corpus that one lacks."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from asrkit.config import Config
from asrkit.data.faults import RESERVED_WORDS, Fault, checked_lines, raise_fatal
from asrkit.io.files import format_tsv, write_text

SILENCE = "SIL"
SPOKEN_NOISE = "SPN"
MAX_EXAMPLES = 3

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_COMMENT = re.compile(r"^;;;(?!\S*\(1\)\s)|(?:^|\s)#\s")
_APOSTROPHES = str.maketrans(dict.fromkeys("’‘ʼ´`", "'"))


class Pronunciation(NamedTuple):
    """One way to say a word."""

    phones: tuple[str, ...]
    probability: float = 1.0


Lexicon = dict[str, list[Pronunciation]]


class LexiconConfig(Config, frozen=True):
    """How a lexicon file is read."""

    probabilities: Annotated[
        bool, Meta(description="The second field is a probability. A file named lexiconp.txt always has one.")
    ] = False
    strip_stress: Annotated[bool, Meta(description="Read AH0, AH1 and AH2 as AH. Phones such as 2 stay.")] = False
    letters: Annotated[
        bool, Meta(description="Use each word's letters as its phones. The file need only list the words.")
    ] = False


DEFAULT_LEXICON = LexiconConfig()


class UnknownWord(NamedTuple):
    """A word that the lexicon lacks: how often it occurs, some utterances that hold it, and a likely cause."""

    word: str
    occurrences: int
    examples: tuple[str, ...]
    hint: str


def read_lexicon(
    path: Path, config: LexiconConfig = DEFAULT_LEXICON, wanted: Callable[[str], bool] | None = None
) -> Lexicon:
    """Read lines of a word and its phones. Words and pronunciations come sorted. One error lists every fault.

    Taking only the `wanted` words of a large dictionary is several times quicker.
    """
    lexicon, faults = scan_lexicon(Path(path), config, wanted)
    raise_fatal(faults)
    return lexicon


def scan_lexicon(
    path: Path, config: LexiconConfig = DEFAULT_LEXICON, wanted: Callable[[str], bool] | None = None
) -> tuple[Lexicon, list[Fault]]:
    """Return the entries that can be read, and the faults of the others."""
    has_probabilities = config.probabilities or path.name.lower().removesuffix(".gz") == "lexiconp.txt"
    read_phone = cache(lambda phone: _read_phone(phone, config.strip_stress))
    faults: list[Fault] = []
    lexicon: Lexicon = {}
    for number, line in checked_lines(path, faults):
        if "#" in line or ";" in line:
            line = _COMMENT.split(line, 1)[0]
            if not line:
                continue
        word, *fields = line.split()
        if word.endswith(")"):
            word = _VARIANT.sub("", word)
        if word in RESERVED_WORDS:  # Sphinx and HTK list sentence marks. Here the grammar supplies them.
            continue
        if wanted and not wanted(word):
            continue
        try:
            if config.letters:
                fields, probability = list(_spell(word)), 1.0
            else:
                probability = _read_probability(fields.pop(0)) if has_probabilities and fields else 1.0
            if not fields:
                raise ValueError(f"{word} has no phones. Add them after a space, or remove the line.")
            pronunciation = Pronunciation(tuple(map(read_phone, fields)), probability)
        except ValueError as error:
            faults.append(Fault(f"{path}:{number}: {error}"))
        else:
            lexicon.setdefault(word, []).append(pronunciation)
    if not lexicon and not faults and not wanted:
        faults.append(Fault(f"{path}: holds no words. Write one word and its phones on each line."))
    return {word: _merge(lexicon[word]) for word in sorted(lexicon)}, faults


def _read_phone(phone: str, strip_stress: bool) -> str:
    if re.fullmatch(r"[01]?[.,]\d+(e-\d+)?", phone):
        raise ValueError(
            f"{phone} stands where a phone should. If the second field is a probability, name the file lexiconp.txt "
            "or set `probabilities`. Remove any other columns of numbers."
        )
    if re.fullmatch(r"#\d*|<eps>", phone):
        raise ValueError(f"the phone {phone} is reserved for Kaldi's graphs. Rename or remove it.")
    if strip_stress:
        phone = re.sub(r"(?<=[^\W\d_])[012]$", "", phone)
    return SILENCE if phone.upper() == SILENCE else phone


def _read_probability(field: str) -> float:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", field) or not 0 < float(field) <= 1:
        raise ValueError(f"{field} is not a probability. Write a number above 0 and up to 1, like 0.5, after the word.")
    return float(field)


def _merge(pronunciations: list[Pronunciation]) -> list[Pronunciation]:
    """Sort, and keep the likeliest of those with the same phones."""
    if len(pronunciations) == 1:
        return pronunciations
    return list({entry.phones: entry for entry in sorted(pronunciations)}.values())


def format_lexicon(lexicon: Lexicon, *, probabilities: bool = True) -> str:
    """The text of a lexicon file: a word, its probability if asked for, and its phones on each line."""
    lines = []
    for word in sorted(lexicon):
        # A variant number protects a word that would be read back as a comment, or as a variant of another.
        label = f"{word}(1)" if word == "#" or word.startswith(";;;") or _VARIANT.search(word) else word
        for phones, probability in lexicon[word]:
            lines.append(" ".join([label, *[str(probability)] * probabilities, *phones]) + "\n")
    return "".join(lines)


def write_lexicon(path: Path, lexicon: Lexicon) -> None:
    """Write the layout of Kaldi's `lexiconp.txt`. Under another name, read it back with `probabilities` set."""
    write_text(Path(path), format_lexicon(lexicon))


def letter_lexicon(words: Iterable[str]) -> Lexicon:
    """Spell each word. A marker such as `<unk>` or `[cough]` gets the one phone SPN."""
    return {word: [Pronunciation(_spell(word))] for word in sorted(set(words) - RESERVED_WORDS)}


def _spell(word: str) -> tuple[str, ...]:
    if re.fullmatch(r"<.+>|\[.+\]", word):
        return (SPOKEN_NOISE,)
    letters: list[str] = []
    for character in unicodedata.normalize("NFC", word):
        if letters and unicodedata.category(character) in ("Mn", "Mc", "Me", "Cf"):
            letters[-1] += character
        else:
            letters.append("HASH" if character == "#" else character)  # Kaldi reserves phones that start with #.
    return tuple(letters)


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


def fold(word: str) -> str:
    """The word without differences of case, apostrophe or Unicode form."""
    if word.isascii():
        return word.lower().replace("`", "'")
    return unicodedata.normalize("NFKC", word.translate(_APOSTROPHES)).casefold()


def _hint(word: str, folded: Mapping[str, str]) -> str:
    if known := folded.get(fold(word)):
        if known.casefold() == word.casefold():
            return f"the lexicon has {known}: the case differs"
        if known.translate(_APOSTROPHES).casefold() == word.translate(_APOSTROPHES).casefold():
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
