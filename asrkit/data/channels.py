"""Which channel each speaker of a recording has."""

from collections.abc import Sequence

import numpy as np

from asrkit.data.annotations import Interval
from asrkit.io.audio import AudioReader

_WINDOW_SECONDS = 0.1
_MAX_WINDOWS = 300  # For each speaker, spread over the recording.
_CLEAR_RATIO = 2.0  # Of power: 3 dB.
_FAINT_RATIO = 0.01  # 20 dB below the speech is a pause, or a channel without a microphone.


def speaker_channels(reader: AudioReader, speakers: Sequence[Sequence[Interval]]) -> list[int | None]:
    """For each speaker's intervals, the channel that is clearly loudest where nobody else speaks, or else None.

    Speakers who never speak alone get the remaining channels in order, if there is one for each speaker.
    """
    n_channels = reader.info.channels
    if n_channels == 1:
        return [None] * len(speakers)
    centres = (np.arange(int(reader.info.seconds / _WINDOW_SECONDS)) + 0.5) * _WINDOW_SECONDS
    is_speaking = np.zeros((len(speakers), len(centres)), bool)
    for row, intervals in zip(is_speaking, speakers, strict=True):
        for _, start, end in intervals:
            row[slice(*np.searchsorted(centres, [start, end]))] = True
    is_alone = is_speaking.sum(axis=0) == 1
    channels: list[int | None] = []
    never_alone = []
    for index, row in enumerate(is_speaking):
        overall, alone = _power(reader, np.flatnonzero(row)), _power(reader, np.flatnonzero(row & is_alone))
        if alone.max() > _FAINT_RATIO * overall.max():
            channels.append(_loudest(alone, _CLEAR_RATIO))
        else:
            channels.append(_loudest(overall, 1 / _FAINT_RATIO))
            if channels[index] is None:
                never_alone.append(index)
    if len(speakers) == n_channels:
        free = [channel for channel in range(n_channels) if channel not in channels]
        for index, channel in zip(never_alone, free, strict=False):
            channels[index] = channel
    return channels


def _power(reader: AudioReader, windows: np.ndarray) -> np.ndarray:
    """Each channel's mean power in these windows."""
    width = _WINDOW_SECONDS * reader.info.rate
    chosen = windows[:: 1 + len(windows) // _MAX_WINDOWS]
    total = np.zeros(reader.info.channels)
    for window in chosen:
        for block in reader.blocks(int(window * width), int((window + 1) * width)):
            total += block.var(axis=0)
    return total / max(len(chosen), 1)


def _loudest(power: np.ndarray, ratio: float) -> int | None:
    second, first = np.argsort(power)[-2:]
    return int(first) if power[first] > ratio * power[second] else None
