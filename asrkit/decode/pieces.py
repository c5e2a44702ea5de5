"""Cutting long recordings at pauses.

Pieces as long as training utterances keep a lattice small, and let mean removal follow the speaker and the room.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrkit.model.shards import Clip, read_coefficients

MAX_PIECE_FRAMES = 1500
_PAUSE_FRAMES = 21  # A cut falls in the middle of the quietest stretch of this length.
_LONG_PAUSE_FRAMES = 200
_MARGIN_FRAMES = 40
_QUIET_LEVEL = 0.25  # On a scale from the recording's noise, 0, to its peaks, 1.


class Pieces(NamedTuple):
    """The clips that one clip was cut into, and for each of their frames its place in that clip."""

    clips: Sequence[Clip]
    rows: np.ndarray


def cut_at_pauses(clip: Clip, skip_pauses: bool) -> Pieces:
    """The first coefficient is taken for loudness.

    `skip_pauses` leaves out the middle of long pauses: with its own mean removed, a piece of silence looks like speech.
    """
    rows = np.arange(clip.n_frames)
    if clip.n_frames <= MAX_PIECE_FRAMES:
        return Pieces([clip], rows)
    coefficients = read_coefficients([clip])
    window = np.full(_PAUSE_FRAMES, 1 / _PAUSE_FRAMES)
    loudness = np.convolve(np.pad(coefficients[:, 0], _PAUSE_FRAMES // 2, "edge"), window, "valid")
    if skip_pauses:
        rows = rows[_outside_long_pauses(loudness)]
    cuts = [0]
    while len(rows) - cuts[-1] > MAX_PIECE_FRAMES:
        first = cuts[-1] + MAX_PIECE_FRAMES // 3
        last = min(cuts[-1] + MAX_PIECE_FRAMES, len(rows) - MAX_PIECE_FRAMES // 3)
        cuts.append(first + int(loudness[rows[first:last]].argmin()))
    parts = (coefficients[rows[begin:end]] for begin, end in pairwise([*cuts, len(rows)]))
    return Pieces([Clip.of(clip.id, part, (), clip.speaker) for part in parts], rows)


def _outside_long_pauses(loudness: np.ndarray) -> np.ndarray:
    noise, peak = np.percentile(loudness, [5, 99])
    is_quiet = loudness < noise + _QUIET_LEVEL * (peak - noise)
    pauses = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2)
    kept = np.ones(len(loudness), bool)
    for begin, end in pauses[pauses[:, 1] - pauses[:, 0] >= _LONG_PAUSE_FRAMES]:
        kept[begin + _MARGIN_FRAMES : end - _MARGIN_FRAMES] = False
    return kept
