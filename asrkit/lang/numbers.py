"""Numbers in digits as the words that a speaker may have said."""

import re
import unicodedata
from collections.abc import Collection
from functools import cache

from asrkit.errors import AsrkitError
from asrkit.lang.typed_text import fold

Reading = tuple[str, ...]

_MAX_DIGITS = 15  # Longer numbers are only read digit by digit.
_MAX_UNGROUPED_DIGITS = 6  # A longer number without separators is more often a code than an amount.
_COMMON_NUMBERS = (*range(21), *range(30, 100, 10))
_FULL_LEXICON_WORDS = 10_000
_FULL_LEXICON_SHARE = 0.8
_MIN_NUMBER_WORDS = 3
_MIN_LEAD = 2

# These are keyed by num2words' codes, less any region.
_DECIMAL_POINT = {"am", "ar", "bn", "cy", "en", "fa", "he", "ja", "kn", "ko", "te", "th"}
_YEARS_IN_HUNDREDS = {"am", "da", "de", "en", "nl", "no"}
_POINT_WORDS = {"ar": ("فاصلة",), "fa": ("ممیز",), "tr": ("virgül",), "vi": ("phẩy",)}  # num2words misreads 3.05 here.
_PERCENT = {
    "ar": ["{} بالمئة", "{} في المئة"],
    "ca": ["{} per cent"],
    "cs": ["{} procent", "{} procenta"],
    "da": ["{} procent"],
    "de": ["{} prozent"],
    "en": ["{} percent"],
    "es": ["{} por ciento"],
    "fa": ["{} درصد"],
    "fi": ["{} prosenttia"],
    "fr": ["{} pour cent"],
    "he": ["{} אחוז"],
    "hu": ["{} százalék"],
    "id": ["{} persen"],
    "it": ["{} per cento"],
    "ja": ["{} パーセント"],
    "ko": ["{} 퍼센트"],
    "nl": ["{} procent"],
    "no": ["{} prosent"],
    "pl": ["{} procent"],
    "pt": ["{} por cento"],
    "ro": ["{} la sută"],
    "ru": ["{} процентов", "{} процента", "{} процент"],
    "sk": ["{} percent"],
    "sv": ["{} procent"],
    "th": ["{} เปอร์เซ็นต์"],
    "tr": ["yüzde {}"],
    "uk": ["{} відсотків", "{} відсотки", "{} відсоток"],
    "vi": ["{} phần trăm"],
}
_CURRENCIES = {"$": "dollar", "£": "pound", "€": "euro"}
_SIGNS = str.maketrans("٫٬٪％−", ".,%%-")


def check_language(language: str) -> None:
    """Refuse a code that num2words lacks."""
    from num2words import CONVERTER_CLASSES

    if language not in CONVERTER_CLASSES:
        raise AsrkitError(
            f"Numbers cannot be read in '{language}'. Choose from {', '.join(sorted(CONVERTER_CLASSES))}."
        )


def find_language(words: Collection[str]) -> str | None:
    """The code of the language whose number words are among a lexicon's words, if one clearly leads.

    A larger lexicon must have more of them, as it also has more loans and chance matches.
    """
    from num2words import CONVERTER_CLASSES

    known = set(map(fold, words))
    matches = {
        language: {number for number in _COMMON_NUMBERS if _has_number(known, number, language)}
        for language in sorted(CONVERTER_CLASSES)  # So that a tie goes to the code without a region.
    }
    if not re.search("[ぁ-ん]", "".join(known)):  # Chinese has the same numerals, but no hiragana.
        del matches["ja"]
    best = max(matches, key=lambda language: len(matches[language]))
    found = len(matches[best])
    share = _FULL_LEXICON_SHARE * min(1, len(known) / _FULL_LEXICON_WORDS) ** 0.5
    if found < max(_MIN_NUMBER_WORDS, share * len(_COMMON_NUMBERS)):
        return None
    runner_up = max(len(numbers) for language, numbers in matches.items() if _base(language) != _base(best))
    if found > 2 * runner_up:
        return best
    # Two relatives match, so the lexicon may be of a third, as Galician is beside Spanish and Portuguese.
    # It would then have gaps even among the commonest numbers.
    commonest = range(1, min(found, 10) + 1)
    if found >= runner_up + _MIN_LEAD and len(matches[best].intersection(commonest)) >= 0.7 * len(commonest):
        return best
    return None


def _has_number(known: set[str], number: int, language: str) -> bool:
    words = _spell(number, language)
    return bool(words) and known.issuperset(map(fold, words))


def read_number(token: str, language: str | None) -> list[Reading]:
    """The ways to say a token such as 21, 1,200, 3.5, -4, 2nd or 50%, in lower case and likeliest first.

    English also has prices and decades. There are none if it is no number, if `language` is None, or if
    num2words cannot say it in that language.
    """
    if language is None:
        return []
    check_language(language)
    text = "".join(str(unicodedata.decimal(character, character)) for character in token).translate(_SIGNS).lower()
    if text.endswith("%") or text.startswith("%"):
        amounts = _read_amount(text.strip("%"), language)
        patterns = _PERCENT.get(_base(language), [])
        readings = [tuple(pattern.format(" ".join(amount)).split()) for amount in amounts for pattern in patterns]
    elif _base(language) == "en" and text[:1] in _CURRENCIES:
        readings = _read_english_price(text[1:], _CURRENCIES[text[0]])
    elif _base(language) == "en" and (decade := re.fullmatch(r"(?:'|’)?([1-9]0|[12][0-9]{2}0)['’]?s", text)):
        *start, last = _spell(int(decade[1]), language, "year")
        readings = [(*start, re.sub("y$", "ie", last) + "s")]
    else:
        readings = _read_ordinal(text, language) + _read_bare_digits(text.removesuffix("."), language)
        readings = readings or _read_amount(text.removesuffix("."), language)
    return [reading for reading in dict.fromkeys(readings) if reading]


def _base(language: str) -> str:
    return language.partition("_")[0]


def _convert(number: float, language: str, form: str) -> str:
    from num2words import num2words

    if language == "am" and number >= 10**6:  # num2words 0.5.14 would never return.
        return ""
    try:
        return str(num2words(number, lang=language, to=form)).lower()
    except Exception:  # Each language has its own way to fail on a form or a size that it lacks.
        return ""


@cache
def _spell(number: float, language: str, form: str = "cardinal") -> Reading:
    """The words of num2words, or none."""
    text = _convert(number, language, form)
    if re.search(r"[\d()]", text):  # A placeholder for a word that it lacks.
        return ()
    return tuple(re.findall(r"[^\s,-]+", text))


def _each_digit(digits: str, language: str) -> list[Reading]:
    words = tuple(word for digit in digits for word in _spell(int(digit), language))
    if _base(language) == "en":
        return [words, tuple("oh" if word == "zero" else word for word in words)]
    return [words]


def _read_cardinal(digits: str, language: str) -> list[Reading]:
    if len(digits) > _MAX_DIGITS or not (words := _spell(int(digits), language)):
        return []
    if _base(language) != "en":
        return [words]
    readings = [words, tuple(word for word in words if word != "and")]
    if words[0] == "one" and len(words) > 1:
        readings.append(("a", *words[1:]))
    if 1000 < int(digits) < 10_000 and int(digits) % 100 == 0:
        readings.append(_spell(int(digits), language, "year"))  # Twelve hundred.
    return readings


def _read_bare_digits(text: str, language: str) -> list[Reading]:
    """Digits alone may be a year or a code, as well as an amount."""
    if not re.fullmatch(r"[0-9]+", text):
        return []
    readings = _read_cardinal(text, language)
    if text.startswith("0") or len(text) > _MAX_UNGROUPED_DIGITS:
        return _each_digit(text, language) + readings
    if len(text) == 4 and _base(language) in _YEARS_IN_HUNDREDS:
        place = 0 if 1100 <= int(text) < 2100 else 1
        readings.insert(place, _spell(int(text), language, "year"))
    if len(text) > 2:
        readings += _each_digit(text, language)
    return readings


def _read_ordinal(text: str, language: str) -> list[Reading]:
    found = re.fullmatch(r"\D*([0-9]+)-?(\D*)", text)
    if not found or text == found[1] or len(found[1]) > _MAX_DIGITS:
        return []
    number, ending = int(found[1]), found[2]
    words = _spell(number, language, "ordinal")
    if text == _convert(number, language, "ordinal_num"):
        return [words]
    # English has one abbreviation. Others take any end of the word: 2e, 2ème, 2-й.
    if _base(language) != "en" and text[0].isdigit() and ending and "".join(words).endswith(ending):
        return [words]
    return []


def _read_amount(text: str, language: str) -> list[Reading]:
    """A number with any sign and separators. Where 1,200 can be parsed both ways, the language's custom decides."""
    if text.startswith("-"):
        minus = _words_between((), _spell(-2, language), _spell(2, language))
        return [minus + reading for reading in _read_amount(text.lstrip("-"), language) if minus]
    for point, group in (".,", ",.") if _base(language) in _DECIMAL_POINT else (",.", ".,"):
        grouped = rf"[1-9][0-9]{{0,2}}(?:[{group}'’][0-9]{{2,3}})*[{group}'’][0-9]{{3}}"
        if found := re.fullmatch(rf"({grouped}|[0-9]*)(?:[{point}]([0-9]+))?", text):
            whole = re.sub(r"\D", "", found[1])
            if found[2]:
                return _read_decimal(whole or "0", found[2], language)
            return _read_cardinal(whole, language) if whole else []
    return []


def _read_english_price(text: str, unit: str) -> list[Reading]:
    whole, cents = text, ""
    if found := re.fullmatch(r"(.+)\.([0-9]{2})", text):
        whole, cents = found[1], found[2].lstrip("0")
    unit += "" if whole == "1" else "s"
    amounts = _read_amount(whole, "en")
    if not cents:
        return [(*amount, unit) for amount in amounts]
    rest, coin = _spell(int(cents), "en"), "pence" if unit.startswith("pound") else "cents"
    endings = [(unit, *rest), rest, (unit, "and", *rest, coin)]
    return [amount + ending for amount in amounts for ending in endings]


def _read_decimal(whole: str, fraction: str, language: str) -> list[Reading]:
    # num2words has one reading, without final zeros. So take only its word for the point, where it has one.
    example = _spell(3, language), _spell(3.7, language), _spell(7, language)
    point = _POINT_WORDS.get(language) or _words_between(*example)
    wholes = _read_cardinal(whole, language)
    if not point:
        words = _spell(float(f"{whole}.{fraction}"), language) if wholes else ()
        return [] if words in wholes else [words]
    fractions = _each_digit(fraction, language)
    if _base(language) != "en" and not fraction.startswith("0"):
        fractions = _read_cardinal(fraction, language) + fractions
    if _base(language) == "en" and whole == "0":
        wholes.append(())
    return [start + point + end for start in wholes for end in fractions]


def _words_between(start: Reading, words: Reading, end: Reading) -> Reading:
    """What `words` has between `start` and `end`; nothing if it does not have those."""
    middle = words[len(start) : len(words) - len(end)]
    return middle if start + middle + end == words else ()
