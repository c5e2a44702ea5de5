"""Finding speech that two sets share, whatever its ids: the same stretch of a file, or the same sound in another."""

import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from asrkit.corpus.speech import Speech, Subset
from asrkit.data.datadir import Utterance
from asrkit.model.shards import Clip, read_coefficients

_MIN_FRAMES, _COLUMNS, _TIME_BINS, _MAX_LAG, _BLOCK = 24, 12, 8, 10, 512
_MIN_OUTLINE_SIMILARITY = 0.7
# Of changes from frame to frame. A copy keeps these through coding and noise; a second take of the words does not.
_MIN_CORRELATION = 0.6


def same_sources(subset: Subset, others: Subset) -> list[str]:
    """The ids of utterances whose features, or over half of whose audio, come from where one of the others' do."""
    stretches = defaultdict(list)
    for other in others:
        stretches[_origin(other)].append(_stretch(other))
    shared = []
    for utterance in subset:
        start, end = _stretch(utterance)
        overlaps = (min(end, other[1]) - max(start, other[0]) for other in stretches.get(_origin(utterance), ()))
        if sum(max(overlap, 0) for overlap in overlaps) > (end - start) / 2:
            shared.append(utterance.id)
    return shared


def same_sounds(speech: Speech, others: Speech) -> list[str]:
    """The ids of clips that are copies of one of the others, also at another volume, rate or coding."""
    clips, candidates = ([clip for clip in each.clips if clip.n_frames >= _MIN_FRAMES] for each in (speech, others))
    if not clips or not candidates:
        return []
    outlines, other_outlines = _outlines(clips), _outlines(candidates)
    lengths = np.array([clip.n_frames for clip in candidates])
    shared = []
    for first in range(0, len(clips), _BLOCK):
        block = slice(first, first + _BLOCK)
        for clip, similarities in zip(clips[block], outlines[block] @ other_outlines.T, strict=True):
            similarities[np.abs(lengths - clip.n_frames) > 2 * _MAX_LAG] = 0
            nearest = int(similarities.argmax())
            is_alike = similarities[nearest] > _MIN_OUTLINE_SIMILARITY
            if is_alike and _correlation(clip, candidates[nearest]) > _MIN_CORRELATION:
                shared.append(clip.id)
    return shared


def _origin(utterance: Utterance) -> object:
    if not (audio := utterance.audio):
        return utterance.features
    return audio.path if audio.piped else os.path.realpath(audio.path), audio.channel or 0


def _stretch(utterance: Utterance) -> tuple[float, float]:
    """Start and end in seconds. An end that is not given is later than any recording's."""
    audio, latest = utterance.audio, 1e9
    return (audio.start, latest if audio.end is None else audio.end) if audio else (0, latest)


def _unit_length(values: np.ndarray, axis: int) -> np.ndarray:
    return values / np.maximum(np.linalg.norm(values, axis=axis, keepdims=True), 1e-3)


def _outlines(clips: Sequence[Clip]) -> np.ndarray:
    """For each clip, the coarse course of its first coefficients, as a unit vector."""
    outlines = np.empty((len(clips), _TIME_BINS, min(clips[0].dim, _COLUMNS)), np.float32)
    for first in range(0, len(clips), _BLOCK):
        lengths = np.array([clip.n_frames for clip in clips[first : first + _BLOCK]])
        frames = read_coefficients(clips[first : first + _BLOCK])[:, :_COLUMNS]
        starts = ((np.cumsum(lengths) - lengths)[:, None] + np.outer(lengths, range(_TIME_BINS)) // _TIME_BINS).ravel()
        means = np.add.reduceat(frames, starts) / np.diff(starts, append=len(frames))[:, None]
        outlines[first : first + _BLOCK] = means.reshape(len(lengths), _TIME_BINS, -1)
    outlines -= outlines.mean(axis=1, keepdims=True)
    return _unit_length(outlines.reshape(len(clips), -1), axis=1)


def _correlation(first: Clip, second: Clip) -> float:
    """The mean correlation of two clips' changes from frame to frame, at the lag that suits them best."""
    a, b = (_unit_length(np.diff(read_coefficients([clip])[:, :_COLUMNS], axis=0), axis=0) for clip in (first, second))
    padded = np.pad(b, ((_MAX_LAG, _MAX_LAG + max(len(a) - len(b), 0)), (0, 0)))
    return max(float(np.vdot(a, padded[lag : lag + len(a)])) for lag in range(2 * _MAX_LAG + 1)) / a.shape[1]
