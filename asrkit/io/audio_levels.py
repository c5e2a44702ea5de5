"""Levels of a signal over time: which channel has speech, and which frames are digital silence."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SILENT_RANGE = 2  # From lowest to highest sample, in 16-bit steps: a constant, or the dither that an editor adds to it.
_WINDOW_SECONDS = 0.04  # Whole periods of mains hum, or nearly.
_ACTIVE_RATIO = 10.0  # Speech has windows 10 dB above its quiet ones. Hiss and hum have none.
_SURE_SECONDS, _LEAST_SECONDS = 2.0, 0.1
_LEAST_SHARE = 0.25  # Of the busiest channel's activity. A click or two stay below it.


class FrameLevels(NamedTuple):
    """For each frame, its log energy and whether it is digital silence."""

    loudness: np.ndarray
    is_silent: np.ndarray


def frame_levels(samples: np.ndarray, n_frames: int, shift: float, length: float) -> FrameLevels:
    """Measure the `shift` samples at the centre of each frame of `length` samples. Neither need be whole."""
    if not len(samples):
        return FrameLevels(np.zeros(n_frames, np.float32), np.ones(n_frames, bool))
    width = min(max(int(shift), 2), len(samples))
    starts = (np.arange(n_frames) * shift + (length - shift) / 2).astype(int).clip(0, len(samples) - width)
    windows = np.lib.stride_tricks.sliding_window_view(samples, width)[starts]
    return FrameLevels(np.log1p(windows.var(axis=1)), np.ptp(windows, axis=1) <= SILENT_RANGE)


def channel_with_speech(blocks: Iterable[np.ndarray], rate: int, channels: int) -> int:
    """The first channel, unless it is silent or steady noise and another is not.

    `blocks` are some seconds each of (samples, channels), in the int16 range. They are read only until it is clear.
    """
    width = int(_WINDOW_SECONDS * rate)
    active, has_sound = np.zeros(channels), np.zeros(channels, bool)
    for block in blocks:
        for channel in range(channels):
            windows = np.ascontiguousarray(block[: len(block) // width * width, channel]).reshape(-1, width)
            energies = windows.var(axis=1)[np.ptp(windows, axis=1) > SILENT_RANGE]
            if len(energies):
                has_sound[channel] = True
                floor = np.sort(energies)[len(energies) // 10] + 1
                active[channel] += (energies > _ACTIVE_RATIO * floor).sum() * _WINDOW_SECONDS
            if active[0] >= _SURE_SECONDS:
                return 0
    if active.max() < _LEAST_SECONDS:
        return int(has_sound.argmax())
    return 0 if active[0] >= _LEAST_SHARE * active.max() else int(active.argmax())
