"""Alignments: one label for each frame (see `asrkit.tree.tree`), or -1 where an utterance could not be aligned."""

from collections.abc import Sequence

import numpy as np

from asrkit.hmm.networks import word_units
from asrkit.lang.lexicon import Lexicon
from asrkit.tree.tree import BEGIN, END, INSIDE, LABELS_PER_PHONE, POSITIONS, SINGLE, STATES, Tree


def state_starts(labels: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The frames at which a new state is entered."""
    is_new = np.ones(len(labels) + 1, bool)
    is_new[1:-1] = labels[1:] != labels[:-1]
    is_new[bounds] = True
    return np.flatnonzero(is_new[:-1])


def phone_bounds(labels: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The first frame of each phone, then the number of frames. An unaligned utterance counts as one phone."""
    starts = state_starts(labels, bounds)
    return np.append(starts[(labels[starts] % STATES == 0) | (labels[starts] < 0)], len(labels))


def word_spans(labels: np.ndarray) -> list[tuple[int, int]]:
    """The first frame and the end of each finished word in one utterance."""
    edges = phone_bounds(labels, np.array([0, len(labels)]))
    positions = np.where(labels[edges[:-1]] < 0, INSIDE, labels[edges[:-1]] // STATES % POSITIONS)
    finished = labels[edges[1:] - 1] % STATES == STATES - 1
    starts = edges[:-1][(positions == BEGIN) | (positions == SINGLE)]
    ends = edges[1:][((positions == END) | (positions == SINGLE)) & finished]
    return list(zip(starts.tolist(), ends.tolist(), strict=False))


def neighbours(labels: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's previous and next phone, which are silence at an utterance's edges."""
    edges = phone_bounds(labels, bounds)
    phones = np.maximum(labels[edges[:-1]], 0) // LABELS_PER_PHONE
    is_edge = np.isin(edges, bounds)
    left, right = np.where(is_edge[:-1], 0, np.roll(phones, 1)), np.where(is_edge[1:], 0, np.roll(phones, -1))
    return np.repeat(left, np.diff(edges)), np.repeat(right, np.diff(edges))


def aligned_pdfs(labels: np.ndarray, bounds: np.ndarray, tree: Tree) -> np.ndarray:
    """Each frame's pdf under any tree, or -1."""
    starts = state_starts(labels, bounds)
    left, right = (side[starts] for side in neighbours(labels, bounds)) if tree.uses_context else (starts, starts)
    pdfs = np.where(labels[starts] < 0, -1, tree.pdfs(left, np.maximum(labels[starts], 0), right))
    return np.repeat(pdfs, np.diff(starts, append=len(labels)))


def even_alignment(
    transcripts: Sequence[Sequence[str]],
    bounds: np.ndarray,
    loudness: np.ndarray,
    lexicon: Lexicon,
    phones: Sequence[str],
) -> np.ndarray:
    """The flat start: an utterance's quiet ends are silence, and its words' states share the rest equally.

    `loudness` is one value for each frame. Utterances with unknown words, or too few frames, are left out.
    """
    phone_ids = {phone: index for index, phone in enumerate(phones)}
    vocabulary = {word for words in transcripts for word in words if word in lexicon}
    spellings = {word: word_units(lexicon[word][0].phones, phone_ids) for word in vocabulary}
    lengths = np.diff(bounds)
    firsts, lasts = _loud_spans(loudness, bounds)
    units, spans = [], []
    for words, length, first, last in zip(transcripts, lengths.tolist(), firsts.tolist(), lasts.tolist(), strict=True):
        spelled = [unit for word in words for unit in spellings.get(word, ())]
        if not vocabulary.issuperset(words) or length < STATES * len(spelled):
            units.append(-1)
            spans.append(length)
            continue
        if last - first < STATES * len(spelled):
            first, last = 0, length
        units += [INSIDE, *spelled, INSIDE]
        if spelled:
            spans += [first, *[(last - first) / len(spelled)] * len(spelled), length - last]
        else:
            spans += [length, 0]
    states = np.maximum(np.array(units)[:, None] * STATES + np.arange(STATES), -1).ravel()
    ends = np.rint(np.cumsum(np.repeat(spans, STATES) / STATES)).astype(np.int64)
    return np.repeat(states, np.diff(ends, prepend=0)).astype(np.int16)


def _loud_spans(loudness: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In each utterance, the first frame that is louder than its mean and the end of the last."""
    lengths = np.diff(bounds)
    means = np.diff(np.concatenate([[0], np.cumsum(loudness, dtype=np.float64)])[bounds]) / np.maximum(lengths, 1)
    loud = np.concatenate([[-1], np.flatnonzero(loudness > np.repeat(means, lengths)), [bounds[-1]]])
    firsts = loud[np.searchsorted(loud, bounds[:-1])] - bounds[:-1]
    return firsts, loud[np.searchsorted(loud, bounds[1:]) - 1] + 1 - bounds[:-1]
