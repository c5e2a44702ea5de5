"""Cutting long recordings at pauses, and leaving out digital silence.

Pieces as long as training utterances keep a lattice small, and let mean removal follow the speaker and the room.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrkit.model.shards import Clip, read_coefficients

_MAX_PIECE_SECONDS = 15.0
_PAUSE_SECONDS = 0.2  # A cut falls in the middle of the quietest stretch of this length.
_LONG_PAUSE_SECONDS = 2.0
_MARGIN_SECONDS = 0.4
_DROPOUT_SECONDS = 0.15  # Digital silence that is shorter than this may lie inside a word.
# A pause is quiet, and steady in its level or its spectrum. A quiet speaker is steady in neither.
_QUIET_LEVEL, _STEADY_LEVEL = 0.25, 0.05  # On a scale from the recording's noise, 0, to its peaks, 1.
_STEADY_SPECTRUM = 0.3  # Of the most that the recording's spectrum moves. Noise gives about half this.


class Pieces(NamedTuple):
    """The clips that one clip was cut into, and for each of their frames its place in that clip."""

    clips: Sequence[Clip]
    rows: np.ndarray

    def keeping(self, is_kept: np.ndarray) -> "Pieces":
        """The same pieces with only some of their frames."""
        masks = np.split(is_kept, np.cumsum([clip.n_frames for clip in self.clips[:-1]], dtype=int))
        clips = [
            Clip.of(clip.id, read_coefficients([clip])[mask], (), clip.speaker)
            for clip, mask in zip(self.clips, masks, strict=True)
            if mask.any()
        ]
        return Pieces(clips, self.rows[is_kept])


def sounding_rows(is_silent: np.ndarray, frame_shift: float) -> np.ndarray:
    """The frames outside digital silence, but for brief dropouts between sounds."""
    kept = ~is_silent
    for begin, end in runs(is_silent):
        if begin > 0 and end < len(kept) and (end - begin) * frame_shift < _DROPOUT_SECONDS:
            kept[begin:end] = True
    return np.flatnonzero(kept)


def cut_at_pauses(clip: Clip, rows: np.ndarray, frame_shift: float, loudness: np.ndarray | None) -> Pieces:
    """Cut the frames `rows` of a clip, and leave out the middle of long pauses.

    With its own mean removed, a piece of silence would look like speech. `loudness` is a log energy for each frame of
    the clip. Without it nothing is left out, and cuts fall where the first coefficient is low.
    """
    longest = max(round(_MAX_PIECE_SECONDS / frame_shift), 3)
    if len(rows) == clip.n_frames <= longest:
        return Pieces([clip], rows)
    coefficients, cuts = read_coefficients([clip]), [0]
    if len(rows) > longest:
        reach = round(_PAUSE_SECONDS / 2 / frame_shift)
        level = (coefficients[:, 0] if loudness is None else loudness)[rows]
        level = np.convolve(np.pad(level, reach, "edge"), np.full(2 * reach + 1, 1 / (2 * reach + 1)), "valid")
        if loudness is not None:
            kept = _outside_long_pauses(level, coefficients[rows, 1:], frame_shift)
            rows, level = rows[kept], level[kept]
        while len(rows) - cuts[-1] > longest:
            first, last = cuts[-1] + longest // 3, min(cuts[-1] + longest, len(rows) - longest // 3)
            cuts.append(first + int(level[first:last].argmin()))
    parts = (coefficients[rows[begin:end]] for begin, end in pairwise([*cuts, len(rows)]))
    return Pieces([Clip.of(clip.id, part, (), clip.speaker) for part in parts], rows)


def _outside_long_pauses(level: np.ndarray, spectra: np.ndarray, frame_shift: float) -> np.ndarray:
    """Judge windows as long as a long pause, which start a tenth of a second apart."""
    step, margin = max(round(_PAUSE_SECONDS / 2 / frame_shift), 1), round(_MARGIN_SECONDS / frame_shift)
    width, n_steps = round(_LONG_PAUSE_SECONDS / frame_shift / step), len(level) // step
    noise, peak = np.percentile(level, [5, 99])
    levels = sliding_window_view(level, width * step)[::step]
    is_quiet = levels.max(axis=1) < noise + _QUIET_LEVEL * (peak - noise)
    means = spectra[: n_steps * step].reshape(n_steps, step, spectra.shape[1]).mean(axis=1)
    windows = sliding_window_view(means, width, axis=0)
    centres = windows.mean(axis=2)
    movement = np.max([np.linalg.norm(windows[..., index] - centres, axis=1) for index in range(width)], axis=0)
    is_steady = movement < _STEADY_SPECTRUM * np.percentile(movement, 99)
    is_steady |= np.ptp(levels, axis=1) < _STEADY_LEVEL * (peak - noise)
    kept = np.ones(len(level), bool)
    for first, after_last in runs(is_quiet & is_steady):
        kept[first * step + margin : (after_last - 1 + width) * step - margin] = False
    return kept


def runs(mask: np.ndarray) -> np.ndarray:
    """The start and end of each run of true values, as (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
