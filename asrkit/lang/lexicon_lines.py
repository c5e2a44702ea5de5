"""The fields of a lexicon's lines, in the layouts of Kaldi, CMUdict, the Montreal Forced Aligner (MFA) and CELEX.

`1` and `#` are phones in some alphabets, and a space may be part of a headword. The file's other lines settle a doubt.
"""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

ESCAPED_HASH = r"\#"

_COMMENT_LINE = re.compile(r";;;(?!\S*\(1\)\s)|#(\s|$)")
_VARIANT = re.compile(r"(?<=\S) ?\(\d+\)$")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DECIMAL = re.compile(r"(\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE]-\d+")
_NO_PHONE = re.compile(r"\d*\.\d+(e-\d+)?|[01]?,\d+(e-\d+)?")
# A comma or a semicolon after the word, but not within a number; or a cell in quotes at either end of the line.
_CSV_ROW = re.compile(r'[^\s,;]+(;|,(?!\d)|(?<!\d),)|"[^"]+"\s|[^"]+\s"[^"]+"$')
_JUDGED_LINES = 1000
_SILENCE_NUMBERS = 3  # MFA's, after the probability.


class _Evidence(NamedTuple):
    """What a file's lines show beyond doubt."""

    phones: frozenset[str]
    has_decimals: bool
    lines: int
    lines_without_number: int
    lines_without_tab: int


def needs_variant_number(word: str) -> bool:
    """Whether the word would be read back as a comment, or as a variant of another."""
    return bool(_COMMENT_LINE.match(word) or _VARIANT.search(word))


def first_csv_row(lines: Sequence[str]) -> int | None:
    """If most lines are a spreadsheet's rows, the index of the first that is."""
    entries = [index for index, line in enumerate(lines[:_JUDGED_LINES]) if not _COMMENT_LINE.match(line)]
    rows = [index for index in entries if _CSV_ROW.match(lines[index])]
    return rows[0] if 2 * len(rows) > len(entries) else None


class LexiconLines:
    """Splits the lines of one file. `phones` are any that it is known to use. A faulty line raises ValueError."""

    def __init__(self, lines: Sequence[str], has_probabilities: bool, phones: Collection[str] = ()) -> None:
        self._lines, self._has_probabilities, self._given_phones = lines, has_probabilities, phones

    def headword(self, line: str) -> tuple[str, str] | None:
        """The word without its variant number, and the rest of the line. None for a comment."""
        if line[0] in "#;" and _COMMENT_LINE.match(line):
            return None
        word, *rest = line.split(None, 1)
        if "\t" in line:
            head, _, tail = line.partition("\t")
            if head.rstrip() != word and self._is_phrase(head.split(), tail.split()):
                word, rest = " ".join(head.split()), [tail]
        return _VARIANT.sub("", word) if word.endswith(")") else word, "".join(rest)

    def _is_phrase(self, head: list[str], tail: list[str]) -> bool:
        """Whether all that stands before the first tab is the headword."""
        if "#" in head[1:] or _DECIMAL.fullmatch(head[1]):
            return False
        if _DECIMAL.fullmatch(tail[0]):
            return bool(self._has_probabilities or head[1:] != ["1"])
        if self._has_probabilities:
            return tail[0] == "1"
        if tail[0] == "#":
            return not self._evidence.lines_without_tab and not self._evidence.phones.issuperset(head[1:])
        # Among lines that spaces separate, this tab may be a stray one between phones.
        return not (self._evidence.lines_without_tab and self._evidence.phones.issuperset(head[1:]))

    def pronunciation(self, word: str, rest: str) -> tuple[list[str], float]:
        """The phones and their probability, from what follows the headword."""
        fields, probability = rest.split(), 1.0
        if "#" in rest:
            fields = ["#" if field == ESCAPED_HASH else field for field in self._without_comment(fields)]
        if fields and (self._has_probabilities or self._starts_with_probability(fields, rest)):
            probability = _read_probability(fields.pop(0))
            if _are_silence_numbers(fields):
                del fields[:_SILENCE_NUMBERS]
        if not fields:
            raise ValueError(f"{word} has no phones. Add them after a space, or remove the line.")
        return fields, probability

    def _starts_with_probability(self, fields: list[str], rest: str) -> bool:
        if fields[0].isalpha():
            return False
        if fields[0] != "1" or len(fields) == 1:
            return bool(_DECIMAL.fullmatch(fields[0]))
        if _are_silence_numbers(fields[1:]) or re.match(r"\s*1\t+\S+ +\S", rest):
            return True
        evidence = self._evidence
        if evidence.lines > 1 and not evidence.lines_without_number:
            return True
        if not evidence.has_decimals:
            return False
        if any(phone.isdigit() for phone in evidence.phones):
            raise ValueError(
                "1 may be a probability or a phone, as the file has both kinds. Write 1.0 for the probability, or put "
                "1.0 in front of the phone."
            )
        return True

    def _without_comment(self, fields: list[str]) -> list[str]:
        """`#` starts a comment unless what follows it is phones."""
        for index in (index for index, field in enumerate(fields) if field == "#"):
            before = [field for field in fields[:index] if not _DECIMAL.fullmatch(field)]
            after = list(takewhile(lambda field: field != "#", fields[index + 1 :]))
            strange = [field for field in after if field not in self._evidence.phones]
            if any(len(field) > 2 for field in strange):
                return fields[:index]
            if strange and not self._hash_is_a_phone:
                if all(len(field) == 1 for field in before + strange):
                    raise ValueError(
                        f"# may be a phone or a comment. Write {ESCAPED_HASH} for the phone, or remove the comment."
                    )
                return fields[:index]
            if not after and not self._hash_is_a_phone and any(len(field) > 1 for field in before):
                return fields[:index]
        return fields

    @cached_property
    def _hash_is_a_phone(self) -> bool:
        """Whether some line has nothing but known phones after one."""
        phones = self._evidence.phones | {"#"}
        tails = (line.replace("\t", " ").partition(" # ")[2].split() for line in self._lines if line[0] not in "#;")
        return "#" in self._evidence.phones or any(tail and phones.issuperset(tail) for tail in tails)

    @cached_property
    def _evidence(self) -> _Evidence:
        phones = set(self._given_phones)
        has_decimals, lines, without_number, without_tab = False, 0, 0, 0
        for line in self._lines:
            if line[0] in "#;" and _COMMENT_LINE.match(line):
                continue
            fields = (line.partition("\t")[2] or line.partition(" ")[2]).split()
            if "#" in fields:
                del fields[fields.index("#") :]
            if not fields:
                continue
            lines += 1
            without_tab += "\t" not in line
            if _DECIMAL.fullmatch(fields[0]) or fields[0] == "1":
                has_decimals |= fields.pop(0) != "1"
                if _are_silence_numbers(fields):
                    del fields[:_SILENCE_NUMBERS]
            else:
                without_number += 1
            phones.update(fields)
        if ESCAPED_HASH in phones:
            phones.add("#")
        return _Evidence(frozenset(phones), has_decimals, lines, without_number, without_tab)


def check_phone(phone: str) -> None:
    """Refuse a field that cannot be a phone."""
    if _NO_PHONE.fullmatch(phone):
        raise ValueError(
            f"{phone} stands where a phone should. After the word write no number, a probability such as 0.5, or "
            "that and MFA's three numbers for silence."
        )
    if re.fullmatch(r"#\d+|<eps>", phone):
        raise ValueError(f"the phone {phone} is reserved for Kaldi's graphs. Rename or remove it.")


def _are_silence_numbers(fields: list[str]) -> bool:
    numbers = fields[:_SILENCE_NUMBERS]
    if len(numbers) < _SILENCE_NUMBERS or not all(map(_NUMBER.fullmatch, numbers)):
        return False
    return any(map(_DECIMAL.fullmatch, numbers))


def _read_probability(field: str) -> float:
    if not _NUMBER.fullmatch(field) or not 0 < float(field) <= 1:
        raise ValueError(f"{field} is not a probability. Write a number above 0 and up to 1, like 0.5, after the word.")
    return float(field)
