"""Speed perturbation, noise and reverberation, for training on more conditions than a corpus has.

Every function takes and returns float32 samples of shape (n,), and leaves its input as it was.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta

from asrkit.config import Config
from asrkit.errors import AsrkitError

NOISE_CORNER = 1 / 320  # In cycles per sample: 50 Hz at 16 kHz.


class Perturbation(Config, frozen=True):
    """How one augmented copy of the training audio is made."""

    warp: Annotated[float, Meta(ge=0.7, le=1.3, description="Vocal-tract length perturbation factor.")] = 1.0
    speed: Annotated[float, Meta(ge=0.5, le=2, description="Speed perturbation factor.")] = 1.0
    snr_db: Annotated[float | None, Meta(description="Add coloured noise about this far below the speech.")] = None
    rt60: Annotated[float, Meta(ge=0, le=3, description="Add a room with about this decay time, in seconds.")] = 0.0

    @property
    def is_random(self) -> bool:
        return self.snr_db is not None or self.rt60 > 0


UNPERTURBED = Perturbation()


def perturb(
    samples: np.ndarray, rate: int, how: Perturbation, session_rng: np.random.Generator, rng: np.random.Generator
) -> np.ndarray:
    """Apply the speed, room and noise. `session_rng` draws the room and the noise's colour and level."""
    if not len(samples):
        return samples
    samples = change_speed(samples, rate, how.speed)
    if how.rt60:
        rt60, direct_db = how.rt60 * session_rng.uniform(0.5, 1.5), session_rng.uniform(0, 12)
        samples = reverberate(samples, room_response(rate, rt60, direct_db, session_rng))
    if how.snr_db is not None:
        slope, snr_db = session_rng.uniform(0, 2), how.snr_db + session_rng.uniform(-5, 5)
        samples = add_noise(samples, coloured_noise(len(samples), slope, rng), snr_db, rng)
    return samples


def change_speed(samples: np.ndarray, rate: int, factor: float) -> np.ndarray:
    """Play `factor` times as fast, which raises the pitch too, like `sox speed`. Returns about n / factor samples."""
    import soxr

    if not 0.25 <= factor <= 4:
        raise AsrkitError(f"Cannot change speed by a factor of {factor:g}. Use 0.25 to 4; 0.9 and 1.1 are usual.")
    samples = np.array(samples, np.float32)
    return samples if factor == 1 else soxr.resample(samples, rate * factor, rate)


def add_noise(samples: np.ndarray, noise: np.ndarray, snr_db: float, rng: np.random.Generator) -> np.ndarray:
    """Add a random stretch of `noise`, looped if need be, `snr_db` below the mean power of all of `samples`."""
    if not len(noise):
        raise AsrkitError("The noise has no samples. Use another recording.")
    samples = np.asarray(samples, np.float32)
    if len(noise) >= len(samples):
        start = rng.integers(len(noise) - len(samples) + 1)
        stretch = noise[start : start + len(samples)]
    else:
        stretch = np.resize(np.roll(noise, rng.integers(len(noise))), len(samples))
    return samples + _with_energy(stretch, float(samples @ samples) * 10 ** (-snr_db / 10))


def coloured_noise(n: int, slope: float, rng: np.random.Generator) -> np.ndarray:
    """Gaussian noise of unit power whose spectrum falls as 1 / f^slope: 0 is white, 1 pink and 2 brown.

    It is flat below NOISE_CORNER. Otherwise inaudible drift would take a share of the power that grows with n.
    """
    from scipy import fft

    size = fft.next_fast_len(max(n, 2), real=True)
    frequencies = np.maximum(np.arange(size // 2 + 1, dtype=np.float32) / size, NOISE_CORNER)
    spectrum = rng.standard_normal(2 * len(frequencies), np.float32).view(np.complex64)
    spectrum *= frequencies ** (-slope / 2)
    spectrum[0] = 0
    return _with_energy(fft.irfft(spectrum, size)[:n], n)


def room_response(rate: int, rt60: float, direct_db: float, rng: np.random.Generator) -> np.ndarray:
    """A synthetic impulse response of unit energy: a direct path, then noise that decays by 60 dB in `rt60` seconds.

    `direct_db` is the ratio of direct to reverberant energy.
    """
    if not 0 < rt60 <= 20:
        raise AsrkitError(f"Cannot make a room with rt60 = {rt60:g}. Give seconds, above 0 and up to 20.")
    length = max(1, round(rate * rt60))
    tail = rng.standard_normal(length, np.float32) * np.logspace(0, -3, length, dtype=np.float32)
    return _with_energy(np.concatenate([[1], _with_energy(tail, 10 ** (-direct_db / 10))]), 1)


def reverberate(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolve, keeping length and power. The response's peak counts as no delay, so alignments still hold."""
    from scipy import fft

    if not np.any(response):
        raise AsrkitError("The room response is empty or all zeros. Use another.")
    samples = np.asarray(samples, np.float32)
    delay = int(np.abs(response).argmax())
    response = np.asarray(response[: delay + len(samples) + 1], np.float32)
    size = fft.next_fast_len(len(samples) + len(response), real=True)
    wet = fft.irfft(fft.rfft(samples, size) * fft.rfft(response, size), size)
    return _with_energy(wet[delay : delay + len(samples)], float(samples @ samples))


def _with_energy(samples: np.ndarray, energy: float) -> np.ndarray:
    """Scale so that the squares sum to `energy`. Silence stays silent."""
    samples = np.asarray(samples, np.float32)
    present = float(samples @ samples)
    return samples * np.float32((energy / present) ** 0.5 if present else 0)
