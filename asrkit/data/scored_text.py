"""Reading references and hypotheses: Kaldi's `text`, sclite's `trn`, or lines without ids."""

import re
from pathlib import Path

from asrkit.data.faults import Fault, checked_lines, raise_fatal
from asrkit.errors import AsrkitError
from asrkit.io.files import read_lines
from asrkit.progress import log

Transcripts = dict[str, list[str]]
_Lines = list[tuple[int, str]]
_Rows = list[tuple[int, str, list[str]]]  # line number, id, words

_TRN_LINE = re.compile(r"(.*)\(([^\s()]+)(?: -?\d+)?\)")  # Sphinx writes a score after the id.
_ALTERNATIVES = re.compile(r"\{[^{}]*/[^{}]*\}")
_WORD = re.compile(r"[\"“'‘(¿¡]*(?:[^\W\d_]|[^\x00-\x7f]|')+[.,!?;:\"”)]*")
_REMEDY = "If the lines have no ids, add --no-ids. If they do, add --ids."


def read_pair(reference: Path, hypothesis: Path, ids: bool | None = None) -> tuple[Transcripts, Transcripts]:
    """Each file's words by utterance. Without `ids` lines are paired in order; None checks that ids are not words."""
    if ids is False:
        return _by_line_number(reference, hypothesis)
    said, recognised = _lines(reference), _lines(hypothesis)
    references, hypotheses = _rows(reference, said, recognised), _rows(hypothesis, recognised, said)
    if ids is None and not _is_trn(reference, said, recognised):
        _check_ids_are_not_words(reference, references, hypotheses)
    return _by_id(reference, references), _by_id(hypothesis, hypotheses)


def _lines(path: Path) -> _Lines:
    faults: list[Fault] = []
    lines = list(checked_lines(path, faults, any_space=True))
    raise_fatal(faults)
    return lines


def _is_trn(path: Path, lines: _Lines, other: _Lines) -> bool:
    """Whether lines end in ids. A `text` file may end its lines with notes such as (laughs)."""
    keys = [match[2] for _, line in lines if (match := _TRN_LINE.fullmatch(line))]
    if 2 * len(set(keys)) <= sum(not line.startswith(";;") for _, line in lines):
        return bool(keys) and ".trn" in path.suffixes
    if ".trn" in path.suffixes:
        return True
    known = {match[2] for _, line in other if (match := _TRN_LINE.fullmatch(line))}
    known.update(line.split()[0] for _, line in other)
    starts = {line.split()[0] for _, line in lines}
    return len(known.intersection(keys)) >= len(known & starts)


def _trn_rows(path: Path, lines: _Lines) -> _Rows:
    rows = []
    for number, line in lines:
        if line.startswith(";;"):
            continue
        if not (match := _TRN_LINE.fullmatch(line)):
            raise AsrkitError(f"{path}:{number}: has no id at its end, as the other lines do. Add one, like (s1-001).")
        if _ALTERNATIVES.search(match[1]):
            raise AsrkitError(f"{path}:{number}: alternatives in braces cannot be scored. Keep one, or use sclite.")
        rows.append((number, match[2], match[1].split()))
    return rows


def _rows(path: Path, lines: _Lines, other: _Lines) -> _Rows:
    if _is_trn(path, lines, other):
        return _trn_rows(path, lines)
    return [(number, fields[0], fields[1:]) for number, line in lines if (fields := line.split())]


def _by_id(path: Path, rows: _Rows) -> Transcripts:
    first_lines: dict[str, int] = {}
    for number, key, _ in rows:
        if first_lines.setdefault(key, number) != number:
            raise AsrkitError(
                f"{path}:{number}: {key} is also on line {first_lines[key]}. Keep or rename one or, if the lines have "
                "no ids, add --no-ids."
            )
    return {key: words for _, key, words in rows}


def _check_ids_are_not_words(path: Path, references: _Rows, hypotheses: _Rows) -> None:
    """Ids such as `call`, from call.wav, pass with a remark if both files have the same ones, in sorted order."""
    keys, others = [key for _, key, _ in references], [key for _, key, _ in hypotheses]
    if not keys or max(map(len, keys)) == 1 or 10 * sum(not _WORD.fullmatch(key) for key in keys) > len(keys):
        return
    message = f"{path}: its ids, such as {' and '.join(keys[:2])}, look like words. {_REMEDY}"
    if keys != sorted(set(keys)) or set(keys) != set(others):
        raise AsrkitError(message)
    log.warning(message)


def _by_line_number(reference: Path, hypothesis: Path) -> tuple[Transcripts, Transcripts]:
    """A blank line is an empty transcript, except at the end of both files."""
    words = [{number: line.split() for number, line in _lines(path)} for path in (reference, hypothesis)]
    count = max([*words[0], *words[1]], default=0)
    for path in (reference, hypothesis):
        if (own := sum(1 for _ in read_lines(path, blanks=""))) < count:
            raise AsrkitError(
                f"{path}: has {own} lines, and the other file {count}. Without ids lines are paired in order, so give "
                "each utterance a line in both, even if it is blank."
            )
    references, hypotheses = ({str(n): own.get(n, []) for n in range(1, count + 1)} for own in words)
    return references, hypotheses
