"""A source-filter synthesiser of speech-like test audio. Results on it are no evidence about real speech."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# What makes the task hard. Adaptation can undo these, which are fixed for a speaker:
TRACT_SPREAD = 0.09  # Largest change of vocal-tract length, as a log ratio.
ACCENT_SPREAD = 0.04  # Standard deviation of a speaker's shift of each phone's resonances, as a log ratio.
MICROPHONE_DB = 6.0  # Standard deviation of a microphone's response over frequency.
SIGNAL_TO_NOISE_DB = (18.0, 32.0)
# and not these, which change each time that a phone is spoken:
TOKEN_SPREAD = 0.035  # Standard deviation of its resonances, as a log ratio.
DURATION_SPREAD = 0.2  # The same for its duration.

SAMPLE_RATE = 16000
PAUSE = "SIL"
_HOP = 128
_FRAME_MS = 1000 * _HOP / SAMPLE_RATE
_HERTZ = np.fft.rfftfreq(2 * _HOP, 1 / SAMPLE_RATE).astype(np.float32)
_WINDOW = np.sin(np.pi * (np.arange(2 * _HOP) + 0.5) / (2 * _HOP)).astype(np.float32)
_FORMANT_GLIDE, _SOURCE_GLIDE = np.hanning(9)[1:-1], np.array([1.0, 4.0, 1.0])
_BANDWIDTHS = (90, 120, 170, 250)
_SPEECH_LEVEL = 1500  # A vowel's RMS, in 16-bit units.


class Sound(NamedTuple):
    """An articulatory target. Frequencies are in Hz; amplitudes are relative to a vowel's."""

    milliseconds: float
    f1: float
    f2: float
    f3: float
    hiss_centre: float = 3000
    voicing: float = 1
    hiss: float = 0
    damping: float = 1  # Multiplies the formants' bandwidths.


def _plosive(formants: tuple[int, int, int], burst: int, voiced: bool) -> list[Sound]:
    closure = Sound(50, *formants, burst, voicing=0.06 * voiced, damping=3)
    return [closure, Sound(20 if voiced else 50, *formants, burst, voicing=0.3 * voiced, hiss=0.25)]


_LIPS, _RIDGE, _VELUM = (280, 900, 2200), (280, 1700, 2650), (280, 2000, 2350)
PHONES = {
    PAUSE: [Sound(110, 500, 1500, 2500, voicing=0)],
    "IY": [Sound(135, 300, 2350, 3050)],
    "IH": [Sound(105, 420, 2050, 2700)],
    "EH": [Sound(110, 570, 1880, 2600)],
    "AE": [Sound(145, 720, 1750, 2500)],
    "AH": [Sound(105, 650, 1280, 2500)],
    "AA": [Sound(140, 770, 1130, 2550)],
    "UW": [Sound(135, 330, 950, 2350)],
    "L": [Sound(75, 370, 1050, 2850, voicing=0.5)],
    "R": [Sound(75, 380, 1150, 1600, voicing=0.5)],
    "M": [Sound(80, *_LIPS, voicing=0.4, damping=2)],
    "N": [Sound(80, *_RIDGE, voicing=0.4, damping=2)],
    "P": _plosive(_LIPS, 900, voiced=False),
    "B": _plosive(_LIPS, 900, voiced=True),
    "T": _plosive(_RIDGE, 4200, voiced=False),
    "D": _plosive(_RIDGE, 4200, voiced=True),
    "K": _plosive(_VELUM, 2100, voiced=False),
    "G": _plosive(_VELUM, 2100, voiced=True),
    "F": [Sound(100, *_LIPS, 6000, voicing=0, hiss=0.08)],
    "S": [Sound(110, *_RIDGE, 5500, voicing=0, hiss=0.3)],
    "Z": [Sound(90, *_RIDGE, 5500, voicing=0.2, hiss=0.2)],
    "SH": [Sound(110, 280, 1900, 2600, 3200, voicing=0, hiss=0.35)],
}


class Voice:
    """A random speaker, with a microphone and a room's noise."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        shortness = random.uniform(-1, 1)
        self.scale = np.exp(TRACT_SPREAD * shortness)
        self.pitch = 145 * np.exp(0.35 * shortness + random.normal(0, 0.08))
        self.tempo = random.uniform(0.88, 1.12)
        self.targets = {phone: np.array(sounds, float) for phone, sounds in PHONES.items()}
        for sounds in self.targets.values():
            sounds[:, 1:5] *= self.scale * np.exp(random.normal(0, ACCENT_SPREAD, 4))
        self.microphone = self._random_response(MICROPHONE_DB)
        # The noise comes after the microphone, so removing the cepstral mean does not undo the response.
        colour = self._random_response(4) / np.sqrt(1 + _HERTZ / 500)
        self.noise = _unit_power(colour) * 10 ** (-random.uniform(*SIGNAL_TO_NOISE_DB) / 20)

    def _random_response(self, decibels: float) -> np.ndarray:
        """Gains by frequency that ripple smoothly on the mel scale."""
        mel = np.log1p(_HERTZ / 700) / np.log1p(_HERTZ[-1] / 700)
        curve = self.random.normal(size=6) @ np.cos(np.pi * np.outer(np.arange(1, 7), mel))
        return (10 ** (decibels * curve / curve.std() / 20)).astype(np.float32)

    def say(self, phones: Sequence[str]) -> np.ndarray:
        """The phones between two pauses, as 16-bit samples."""
        *formants, hiss_centre, voicing, hiss, damping = self._tracks([PAUSE, *phones, PAUSE])
        tract = 1 / (1 + (_HERTZ / 400) ** 2)  # Power, starting with the tilt of the glottis and lips.
        for centre, bandwidth in zip([*formants, np.full_like(hiss, 3600 * self.scale)], _BANDWIDTHS, strict=True):
            tract = tract * centre**4 / ((centre**2 - _HERTZ**2) ** 2 + (bandwidth * damping) ** 2 * _HERTZ**2)
        voiced = voicing * _unit_power(np.sqrt(tract) * self.microphone)
        hissed = hiss * _unit_power(self.microphone / (1 + ((_HERTZ - hiss_centre) / (0.25 * hiss_centre)) ** 2))

        frames = len(voiced)
        white = self.random.random((frames, 2 * len(_HERTZ)), np.float32) - 0.5
        # Scaled to unit power per sample, as the pulses are.
        white = white.view(np.complex64) * (6 * 2 * _HOP) ** 0.5
        spectra = self._pulse_spectra(frames) * voiced + white * np.sqrt(hissed**2 + self.noise**2)
        pieces = np.fft.irfft(spectra) * _WINDOW
        samples = (pieces[:-1, _HOP:] + pieces[1:, :_HOP]).ravel() * (_SPEECH_LEVEL * self.random.uniform(0.7, 1.3))
        return samples.clip(-32768, 32767).astype("<i2")

    def _tracks(self, phones: Sequence[str]) -> list[np.ndarray]:
        """Each field of `Sound` after the duration, as (frames, 1). Smoothing the targets gives coarticulation."""
        targets = np.concatenate([self.targets[phone] for phone in phones])
        targets[:, 1:5] *= np.exp(self.random.normal(0, TOKEN_SPREAD, (len(targets), 4)))
        # A pause has no articulation of its own to glide from.
        targets[0, 1:5], targets[-1, 1:5] = targets[1, 1:5], targets[-2, 1:5]
        durations = targets[:, 0] * self.tempo * np.exp(self.random.normal(0, DURATION_SPREAD, len(targets)))
        frames = np.ceil(durations / _FRAME_MS).astype(int)
        tracks = []
        for column, values in enumerate(targets.T[1:]):
            glide = _FORMANT_GLIDE if column < 3 else _SOURCE_GLIDE
            held = frames.copy()
            held[[0, -1]] += len(glide) // 2
            tracks.append(np.convolve(values.repeat(held), glide / glide.sum(), "valid").astype(np.float32)[:, None])
        return tracks

    def _pulse_spectra(self, frames: int) -> np.ndarray:
        """The glottal pulses of each frame, with a falling and wavering pitch."""
        contour = np.linspace(0.1, -0.1, frames + 1) + self.random.normal(0, 0.01, frames + 1).cumsum()
        pitch = self.pitch * np.exp(contour + self.random.normal(0, 0.05))
        cycles = np.cumsum(pitch) * _HOP / SAMPLE_RATE
        times = np.interp(np.arange(cycles[0], cycles[-1]), cycles, np.arange(frames + 1) * _HOP)
        pulses = np.zeros((frames + 1, _HOP), np.float32)
        pulses.flat[times.astype(int)] = np.sqrt(SAMPLE_RATE / self.pitch)
        return np.fft.rfft(np.hstack([pulses[:-1], pulses[1:]]) * _WINDOW)


def _unit_power(gains: np.ndarray) -> np.ndarray:
    return gains / np.sqrt(np.mean(gains**2, axis=-1, keepdims=True))
