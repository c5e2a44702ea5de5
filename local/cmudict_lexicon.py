"""CMUdict as a lexicon, with pronunciations for the regular forms of its words that it lacks."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import product

from asrkit.english import cmudict_path
from asrkit.lang.lexicon import Lexicon, LexiconConfig, Pronunciation, read_lexicon
from asrkit.progress import log

_SIBILANTS = {"S", "Z", "SH", "ZH", "CH", "JH"}
_VOICELESS = {"P", "T", "K", "F", "TH", "S", "SH", "CH"}
# Shorter entries are often abbreviations or names that happen to begin or end a word.
_MIN_STEM_LETTERS = 3
_MIN_COMPOUND_LETTERS = 4
_MAX_AFFIXES = 2


def _plural(stem: str) -> str:
    last = stem.split()[-1]
    return f"{stem} {'IH Z' if last in _SIBILANTS else 'S' if last in _VOICELESS else 'Z'}"


def _past(stem: str) -> str:
    last = stem.split()[-1]
    return f"{stem} {'IH D' if last in ('T', 'D') else 'T' if last in _VOICELESS else 'D'}"


def _adverb(stem: str) -> str:
    return f"{stem} IY" if stem.endswith(" L") else f"{stem} L IY"


def _adding(phones: str) -> Callable[[str], str]:
    return lambda stem: f"{stem} {phones}"


# Only affixes that leave the stem's sounds alone.
_SUFFIXES: dict[str, Callable[[str], str]] = {
    "'S": _plural,
    "'": str,
    "S": _plural,
    "ES": _plural,
    "ED": _past,
    "'D": _past,
    "ING": _adding("IH NG"),
    "ABLY": _adding("AH B L IY"),
    "LY": _adverb,
    "NESS": _adding("N AH S"),
    "LESS": _adding("L AH S"),
    "MENT": _adding("M AH N T"),
    "FUL": _adding("F AH L"),
    "ABLE": _adding("AH B AH L"),
    "EST": _adding("AH S T"),
    "ETH": _adding("AH TH"),
    "ISH": _adding("IH SH"),
    "ER": _adding("ER"),
}
_PREFIXES = {"UN": "AH N", "DIS": "D IH S", "MIS": "M IH S", "NON": "N AA N", "OUT": "AW T"}


def read_cmudict() -> Lexicon:
    """The whole dictionary, in upper case and without stress marks."""
    lexicon = read_lexicon(cmudict_path(), LexiconConfig(strip_stress=True))
    return {word.upper(): pronunciations for word, pronunciations in lexicon.items()}


def add_regular_forms(lexicon: Lexicon, words: Iterable[str]) -> None:
    """Add those of the words that can be derived from entries of the lexicon."""
    missing = set(words).difference(lexicon)
    derived = {word: found for word in missing if (found := derive(word, lexicon))}
    lexicon |= {word: [Pronunciation(tuple(phones.split())) for phones in found] for word, found in derived.items()}
    log.info(f"CMUdict lacks {len(missing)} of the corpus's words; {len(derived)} were derived from known stems.")


def derive(word: str, lexicon: Lexicon) -> list[str]:
    """The pronunciations from the simplest analysis: fewest affixes, and a compound only as a last resort."""
    for compound, affixes in product((False, True), range(_MAX_AFFIXES + 1)):
        if found := _analyse(word, lexicon, affixes, compound):
            return list(dict.fromkeys(found))
    return []


def _look_up(word: str, lexicon: Lexicon) -> list[str]:
    return [" ".join(entry.phones) for entry in lexicon.get(word, [])]


def _analyse(word: str, lexicon: Lexicon, affixes: int, compound: bool) -> list[str]:
    if affixes == 0:
        return _compound(word, lexicon) if compound else _look_up(word, lexicon)
    for suffix, inflect in _SUFFIXES.items():
        for stem in _stems(word, suffix):
            if len(stem) >= _MIN_STEM_LETTERS and (found := _analyse(stem, lexicon, affixes - 1, compound)):
                return [inflect(phones) for phones in found]
    for prefix, sounds in _PREFIXES.items():
        stem = word.removeprefix(prefix)
        if _MIN_COMPOUND_LETTERS <= len(stem) < len(word) and (found := _analyse(stem, lexicon, affixes - 1, compound)):
            return [f"{sounds} {phones}" for phones in found]
    return []


def _stems(word: str, suffix: str) -> Iterator[str]:
    """The spellings that give `word` when English spelling rules add the suffix, likeliest first."""
    if not word.endswith(suffix):
        return
    rest = word.removesuffix(suffix)
    if suffix == "S" and rest.endswith(("S", "'")):
        return
    if rest.endswith("I") and suffix[0] not in "IS'":
        yield rest[:-1] + "Y"
    elif suffix == "ES":
        if rest.endswith(("S", "X", "Z", "CH", "SH", "O")):
            yield rest
    elif suffix[0] in "AEI":
        # HOPING is from HOPE, as HOP would give HOPPING.
        would_double = re.fullmatch("(?:QU|[^AEIOU])*[AEIOU][^AEIOUWXY]", rest)
        if re.search(r"([BDGMNPRT])\1$", rest):
            yield rest[:-1]
        if not would_double and not rest.endswith(("E", "C", "V", "U", "S", "Z", "G", "TH")):
            yield rest
        yield rest + "E"
        if not would_double and not rest.endswith(("E", "C", "V")):
            yield rest
        if rest.endswith("LL"):
            yield rest[:-1]
    else:
        yield rest
        if suffix == "'D":
            yield rest + "E"


def _compound(word: str, lexicon: Lexicon) -> list[str]:
    """Two known words, if the word splits into them in only one way."""
    cuts = range(_MIN_COMPOUND_LETTERS, len(word) - _MIN_COMPOUND_LETTERS + 1)
    splits = [(word[:cut], word[cut:]) for cut in cuts if word[:cut] in lexicon and word[cut:] in lexicon]
    if len(splits) != 1:
        return []
    return [" ".join(pair) for pair in product(*(_look_up(part, lexicon) for part in splits[0]))]
