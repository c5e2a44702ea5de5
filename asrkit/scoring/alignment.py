"""Edit distance and alignment between two word sequences."""

from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

# Kaldi's tie-breaking keeps two bits for each pair of words: 100 MB at this size.
MAX_WORD_PAIRS = 20_000 * 20_000


def count_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """The fewest insertions, deletions and substitutions that turn the reference into the hypothesis."""
    return Levenshtein.distance(*_numbered(reference, hypothesis))


def align_words(reference: Sequence[str], hypothesis: Sequence[str]) -> str:
    """A shortest alignment, one letter a step: C (correct), S (substitution), D (deletion) or I (insertion).

    Ties go as in Kaldi's compute-wer, up to MAX_WORD_PAIRS. Beyond that the alignment is still a shortest one.
    """
    if reference == hypothesis:
        return "C" * len(reference)
    if len(reference) * len(hypothesis) > MAX_WORD_PAIRS:
        letters = {"equal": "C", "replace": "S", "delete": "D", "insert": "I"}
        return "".join(
            letters[run.tag] * max(run.src_end - run.src_start, run.dest_end - run.dest_start)
            for run in Levenshtein.opcodes(*_numbered(reference, hypothesis))
        )
    columns = _optimal_moves(reference, hypothesis)
    row, column = len(reference), len(hypothesis)
    steps = []
    while row and column:
        insertions, deletions = columns[column - 1]
        if insertions >> (row - 1) & 1:
            steps.append("I")
            column -= 1
        elif deletions >> (row - 1) & 1:
            steps.append("D")
            row -= 1
        else:
            row -= 1
            column -= 1
            steps.append("C" if reference[row] == hypothesis[column] else "S")
    return "D" * row + "I" * column + "".join(reversed(steps))


def _numbered(*sequences: Sequence[str]) -> list[list[int]]:
    """Replace words by small integers, since rapidfuzz compares the items of a list by their hashes alone."""
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(word, len(numbers)) for word in words] for words in sequences]


def _optimal_moves(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[int, int]]:
    """For each hypothesis word, two bit masks over reference words: where an insertion, and a deletion, is optimal.

    This is Myers's bit-parallel edit distance: each mask marks where the cost table rises or falls by one, going
    down a column or across a row. rapidfuzz uses it too, but offers no choice between tied alignments.
    """
    positions: dict[str, int] = {}
    for index, word in enumerate(reference):
        positions[word] = positions.get(word, 0) | 1 << index
    every = (1 << len(reference)) - 1
    rises_down, falls_down = every, 0
    columns = []
    for word in hypothesis:
        matches = positions.get(word, 0)
        level_diagonal = (((matches & rises_down) + rises_down) ^ rises_down) | matches | falls_down
        rises_across = falls_down | ~(level_diagonal | rises_down)
        falls_across = rises_down & level_diagonal
        rises_above = rises_across << 1 | 1
        rises_down = (falls_across << 1 | ~(level_diagonal | rises_above)) & every
        falls_down = rises_above & level_diagonal & every
        columns.append((rises_across, rises_down))
    return columns
