"""A few seconds of a recording, as a sound and a spectrogram that a browser can show."""

import io
import wave
from typing import NamedTuple

import numpy as np

from asrkit.io.audio import AudioReader

_MAX_RATE = 16000
_TOP_HZ = 7000
_WINDOW_SECONDS = 0.008  # A Hann window this long resolves about 200 Hz: formants and single glottal pulses.
_COLUMNS, _FFT_SIZE = 1100, 512
_DYNAMIC_RANGE_DB = 55
_PEAK = 0.8 * 32767


class Excerpt(NamedTuple):
    """A WAV file, and a JPEG image of its spectrum from 0 to `top_hz`."""

    sound: bytes
    spectrogram: bytes
    top_hz: float


def read_excerpt(reader: AudioReader, start: float, end: float, channel: int) -> Excerpt | None:
    """These seconds of one channel, brought to a common volume. None if the recording has no such part."""
    rate = reader.info.rate
    blocks = list(reader.blocks(round(start * rate), round(min(end, reader.info.seconds) * rate)))
    if not blocks:
        return None
    samples = np.concatenate(blocks)[:, channel]
    if rate > _MAX_RATE:
        import soxr

        samples, rate = soxr.resample(samples, rate, _MAX_RATE), _MAX_RATE
    samples = samples * _PEAK / max(float(np.abs(samples).max(initial=0)), 300)
    top_hz = min(_TOP_HZ, rate / 2)
    return Excerpt(_wav(samples, rate), _jpeg(spectrogram(samples, rate, top_hz)), top_hz)


def spectrogram(samples: np.ndarray, rate: int, top_hz: float) -> np.ndarray:
    """A wideband spectrogram as Praat draws it: uint8 (frequencies, times), highest first, with energy dark."""
    width = round(_WINDOW_SECONDS * rate)
    emphasised = np.pad(np.append(0, samples[1:] - 0.97 * samples[:-1]), (width // 2, width))
    centres = ((np.arange(_COLUMNS) + 0.5) * len(samples) / _COLUMNS).astype(int)
    frames = np.lib.stride_tricks.sliding_window_view(emphasised, width)[centres] * np.hanning(width)
    power = np.abs(np.fft.rfft(frames, _FFT_SIZE)[:, : round(top_hz / rate * _FFT_SIZE)]) ** 2
    decibels = 10 * np.log10(power + 1)
    lightness = (max(decibels.max(), _DYNAMIC_RANGE_DB) - decibels) / _DYNAMIC_RANGE_DB
    return (255 * lightness.clip(0, 1)).astype(np.uint8).T[::-1]


def _wav(samples: np.ndarray, rate: int) -> bytes:
    content = io.BytesIO()
    with wave.open(content, "wb") as sound:
        sound.setparams((1, 2, rate, len(samples), "NONE", ""))
        sound.writeframes(samples.astype(np.int16).tobytes())
    return content.getvalue()


def _jpeg(pixels: np.ndarray) -> bytes:
    from PIL import Image

    content = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(content, "JPEG", quality=70)
    return content.getvalue()
