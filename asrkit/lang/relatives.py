"""Phones that differ only in stress, tone, length or another diacritic, so that one's model can serve the other."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

# IPA's modifier letters, tone letters and combining marks, but for the cedilla of ç; then X-SAMPA's diacritics.
_MARKS = re.compile(r"[\u02b0-\u0326\u0328-\u036f\u1d2c-\u1d6a\u1d9b-\u1dff\u2070-\u207f¹²³'’:~]|(?<=.)_.+")
# Digits mark stress or tone on a vowel. Elsewhere they may be all that tells phones apart.
_VOWEL_AND_DIGITS = re.compile(r"(\D*[aeiouyæøœɐɑɒɔəɘɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏ@]\D{0,3}?)(\d{1,3})", re.IGNORECASE)


class _Parts(NamedTuple):
    base: str
    marks: frozenset[str]


@cache
def _parts(phone: str) -> _Parts:
    decomposed = unicodedata.normalize("NFD", phone).replace("ɡ", "g")
    base, marks = _MARKS.sub("", decomposed), "".join(_MARKS.findall(decomposed))
    if numbered := _VOWEL_AND_DIGITS.fullmatch(base):
        base, marks = numbered[1], marks + numbered[2]
    return _Parts(base, frozenset(marks)) if base else _Parts(phone, frozenset())


def base_letters(phone: str) -> str:
    """The phone without its marks."""
    return _parts(phone).base


def nearest_relative(phone: str, phones: Collection[str]) -> str | None:
    """The one of `phones` with the same base letters and the fewest other marks. AH2 is nearer AH1 than AH0."""
    base, marks = _parts(phone)

    def distance(relative: str) -> tuple[int, int, str]:
        own = _parts(relative).marks
        return len(marks ^ own), abs(sum(map(ord, marks)) - sum(map(ord, own))), relative

    return min((each for each in phones if _parts(each).base == base), key=distance, default=None)


def phones_to_model(counts: Mapping[str, float], min_count: float) -> set[str]:
    """The phones that occur often enough, and the commonest of each family of relatives that has none such."""
    families = defaultdict(list)
    for phone in sorted(counts):
        families[_parts(phone).base].append(phone)
    commonest = {max(family, key=counts.__getitem__) for family in families.values()}
    return commonest | {phone for phone, count in counts.items() if count >= min_count}
