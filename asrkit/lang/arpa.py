"""Language models in the ARPA text format."""

import gzip
import math
import re
from array import array
from collections.abc import Container, Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.io.files import atomic_write, read_lines
from asrkit.lang.ngram import LOG_ZERO, SENTENCE_END, SENTENCE_START, NGramModel, NGrams, build_ngram
from asrkit.progress import log

MAX_NGRAMS = 200_000_000
_LN_10 = math.log(10)
_START_ID, _END_ID, _DROPPED_ID = 0, 1, -1  # Ids while reading, before the words are sorted.
_Lines = Iterator[tuple[int, str]]


class _WordIds(dict[str, int]):
    """Numbers words as they first appear."""

    def __init__(self, vocabulary: Container[str] | None) -> None:
        super().__init__({SENTENCE_START: _START_ID, SENTENCE_END: _END_ID})
        self.vocabulary = vocabulary

    def __missing__(self, word: str) -> int:
        self[word] = len(self) if self.vocabulary is None or word in self.vocabulary else _DROPPED_ID
        return self[word]


def read_arpa(path: Path, vocabulary: Container[str] | None = None) -> NGramModel:
    """Read a plain or `.gz` model of up to MAX_NGRAMS n-grams, dropping those with a word outside `vocabulary`.

    What remains is not renormalised. Text before `\\data\\` is ignored, a missing back-off weight is 0, and lines
    may be in any order within their section.
    """
    lines = read_lines(Path(path), blanks=" \t\r\n")
    declared, (number, heading) = _read_header(path, lines)
    ids = _WordIds(vocabulary)
    sections: dict[int, NGrams] = {}
    while heading != "\\end\\":
        match = re.fullmatch(r"\\(\d{1,9})-grams:", heading)
        if not match or (order := int(match[1])) not in declared or order in sections:
            raise AsrkitError(
                f"{path}:{number}: found '{heading[:60]}' in place of \\end\\ or a new section that the header "
                "declares. Mend that line or the header."
            )
        sections[order], (number, heading) = _read_section(path, lines, order, declared[order], ids)
    next(lines, None)  # A gzip file's checksum is only tested at its end.
    if missing := [order for order, count in declared.items() if count and order not in sections]:
        raise AsrkitError(f"{path}: the header declares {missing[0]}-grams, but there are none. Copy the file again.")

    if 1 not in sections or _END_ID not in sections[1].ids:
        raise AsrkitError(f"{path}: there is no unigram for {SENTENCE_END}, so no sentence could end. Add one.")
    words = sorted(word for word, index in ids.items() if index >= _END_ID)
    if unknown := sorted(word for word, index in ids.items() if index == _DROPPED_ID):
        examples = " ".join(unknown[:5])
        if len(words) == 1:
            raise AsrkitError(
                f"{path}: none of its words (such as {examples}) is in the lexicon. Use the same spelling and letter "
                "case in both."
            )
        dropped = sum(declared.values()) - sum(len(section.ids) for section in sections.values())
        log.info(f"{path}: dropped {dropped} n-grams with {len(unknown)} words not in the lexicon, such as {examples}")

    renumbered = np.zeros(len(ids), np.int32)
    renumbered[[ids[word] for word in (*words, SENTENCE_START)]] = np.arange(len(words) + 1)
    tables = [_usable(sections.pop(order, _no_ngrams(order)), renumbered) for order in sorted(declared)]
    try:
        return build_ngram(words, tables)
    except AsrkitError as error:
        raise AsrkitError(f"{path}: {error}") from None


def _truncated(path: Path) -> AsrkitError:
    return AsrkitError(f"{path}: the file is truncated, as it has no \\end\\ line. Copy or write it again.")


def _read_header(path: Path, lines: _Lines) -> tuple[dict[int, int], tuple[int, str]]:
    """The count of each order, and the line that follows them."""
    for number, line in lines:
        if line == "\\data\\":
            break
        if line in ("iARPA", "qARPA"):
            raise AsrkitError(
                f"{path}:{number}: this is IRSTLM's {line} format, whose numbers are not ARPA's. Convert it with "
                "`compile-lm --text=yes IN OUT`."
            )
    else:
        raise AsrkitError(f"{path}: there is no \\data\\ line. Give a language model in ARPA text format.")
    declared: dict[int, int] = {}
    for number, line in lines:
        if match := re.fullmatch(r"ngram\s+(\d{1,9})\s*=\s*(\d{1,30})", line):
            declared[int(match[1])] = int(match[2])
        elif not declared or sorted(declared) != list(range(1, len(declared) + 1)):
            raise AsrkitError(f"{path}:{number}: expected a line 'ngram ORDER=COUNT' for each order from 1. Add it.")
        elif (total := sum(declared.values())) > MAX_NGRAMS:
            raise AsrkitError(f"{path}: {total:,} n-grams are over the limit of {MAX_NGRAMS:,}. Prune the model.")
        else:
            return declared, (number, line)
    raise _truncated(path)


def _read_section(path: Path, lines: _Lines, order: int, count: int, ids: _WordIds) -> tuple[NGrams, tuple[int, str]]:
    """The n-grams of known words, in base-10 logarithms, and the next heading."""
    words, logprobs, backoffs = array("i"), array("f"), array("f")
    word_id = ids.__getitem__
    for found, (number, line) in enumerate(lines):
        if line[0] == "\\" or found == count:
            if line[0] != "\\" or found != count:
                raise AsrkitError(
                    f"{path}:{number}: the header declares {count} {order}-grams, but the section has "
                    f"{found if found < count else 'more'}. Copy the file again, or correct the header."
                )
            rows = np.frombuffer(words, np.int32).reshape(-1, order)
            return NGrams(rows, np.frombuffer(logprobs, np.float32), np.frombuffer(backoffs, np.float32)), (
                number,
                line,
            )
        # Other spaces, such as the no-break one in French numbers, are parts of words.
        fields = line.replace("\t", " ").split(" ")
        if "" in fields:
            fields = [field for field in fields if field]
        try:
            logprob = float(fields[0])
            backoff = float(fields.pop()) if len(fields) == order + 2 else 0.0
            # The comparisons also refuse NaN.
            if len(fields) != order + 1 or not (logprob < 1e30 and backoff < 1e30):
                raise ValueError
        except ValueError:
            if next(lines, None) is None:
                break
            raise AsrkitError(
                f"{path}:{number}: expected a log probability, {order} word(s) and an optional back-off weight, but "
                f"found '{line[:60]}'. Mend that line."
            ) from None
        row = list(map(word_id, fields[1:]))
        if _DROPPED_ID not in row:
            words.extend(row)
            logprobs.append(logprob)
            backoffs.append(backoff)
    raise _truncated(path)


def _no_ngrams(order: int) -> NGrams:
    return NGrams(np.zeros((0, order), np.int32), np.zeros(0, np.float32), np.zeros(0, np.float32))


def _usable(section: NGrams, renumbered: np.ndarray) -> NGrams:
    """Convert to final ids and natural logarithms, without n-grams such as `<s> <s>`, which no sentence holds."""
    keep = (section.ids[:, 1:] != _START_ID).all(axis=1) & (section.ids[:, :-1] != _END_ID).all(axis=1)
    logprob, backoff = (np.nan_to_num(weights[keep] * _LN_10, neginf=LOG_ZERO) for weights in section[1:])
    return NGrams(renumbered[section.ids[keep]], logprob, backoff)


def write_arpa(path: Path, model: NGramModel) -> None:
    """Write a plain or `.gz` file that gives every sentence the model's probability."""
    path = Path(path)
    levels = _states_by_order(model)
    counts = [int(np.diff(model.arc_start)[states].sum()) for states in levels]
    counts[0] += 1  # For "<s>".
    with atomic_write(path) as file, gzip.open(file, "wb") if path.suffix == ".gz" else nullcontext(file) as stream:
        header = "".join(f"ngram {order}={count}\n" for order, count in enumerate(counts, 1))
        stream.write(f"\\data\\\n{header}".encode())
        stream.writelines(line.encode() for line in _sections(model, levels))
        stream.write(b"\n\\end\\\n")


def _states_by_order(model: NGramModel) -> list[np.ndarray]:
    """The states whose histories have no word, one word, and so on."""
    levels = [np.array([0])]
    depth = np.full(len(model.backoff_state), -1, np.int32)
    depth[model.start], depth[0] = 1, 0
    while True:
        reached = model.arc_next[np.repeat(depth == len(levels) - 1, np.diff(model.arc_start))]
        depth[reached[depth[reached] < 0]] = len(levels)
        if not len(states := np.flatnonzero(depth == len(levels))):
            return levels
        levels.append(states)


def _sections(model: NGramModel, levels: list[np.ndarray]) -> Iterator[str]:
    def backoff(state: int) -> str:
        return f"\t{model.backoff_logprob[state] / _LN_10:.7g}" if state else ""

    # The first arc to enter a state is the n-gram that spells its history.
    histories = {model.start: f"{SENTENCE_START} ", 0: ""}
    for order, states in enumerate(levels, 1):
        yield f"\n\\{order}-grams:\n"
        if order == 1:
            yield f"-99\t{SENTENCE_START}{backoff(model.start)}\n"
        for state in states.tolist():
            arcs = slice(*model.arc_start[state : state + 2])
            columns = model.arc_word[arcs], model.arc_logprob[arcs] / _LN_10, model.arc_next[arcs]
            for word, logprob, following in zip(*(column.tolist() for column in columns), strict=True):
                ngram = histories[state] + model.words[word].replace(" ", "_")
                yield f"{logprob:.7g}\t{ngram}{'' if following in histories else backoff(following)}\n"
                histories.setdefault(following, f"{ngram} ")
