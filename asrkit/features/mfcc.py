"""Mel-frequency cepstra, equal to those of Kaldi's `compute-mfcc-feats --dither=0`."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from asrkit.config import Config
from asrkit.errors import AsrkitError

FRAME_MS, SHIFT_MS = 25, 10
PREEMPHASIS = 0.97
LIFTER = 22
WARP_LOW, WARP_HIGH_MARGIN = 100, 500  # Kaldi's --vtln-low and --vtln-high, in Hz.
ENERGY_FLOOR = np.finfo(np.float32).eps
BLOCK_FRAMES = 256  # Keeps the work in cache, and memory flat.
BAND_FILTERS = 8


class MfccConfig(Config, frozen=True):
    """The front end. Frames are 25 ms long and 10 ms apart."""

    backend: Annotated[
        Literal["kaldi", "python_speech_features"],
        Meta(description="Whose MFCCs to compute. Only models on `kaldi` features work in Kaldi."),
    ] = "kaldi"
    sample_rate: Annotated[int, Meta(ge=4000, le=96000, description="Audio is resampled to this, in Hz.")] = 16000
    use_energy: Annotated[bool, Meta(description="Put the frame's log energy in place of C0.")] = False
    num_ceps: Annotated[int, Meta(ge=1, le=128, description="Cepstra kept, counting C0.")] = 13
    num_mel_bins: Annotated[int, Meta(ge=3, le=128, description="Triangular mel filters.")] = 23
    low_freq: Annotated[float, Meta(ge=0, description="Lower edge of the filters, in Hz.")] = 20.0
    high_freq: Annotated[
        float, Meta(description="Upper edge of the filters, in Hz. Zero or less counts down from half the rate.")
    ] = 0.0

    def __post_init__(self) -> None:
        if self.num_ceps > self.num_mel_bins:
            raise AsrkitError(f"num_ceps ({self.num_ceps}) exceeds num_mel_bins ({self.num_mel_bins}). Lower it.")
        if not self.low_freq < self.top_freq <= self.sample_rate / 2:
            raise AsrkitError(
                f"The mel filters would span {self.low_freq:g} to {self.top_freq:g} Hz. Set low_freq below "
                f"high_freq, and both within half the sample rate ({self.sample_rate / 2:g} Hz)."
            )

    @property
    def top_freq(self) -> float:
        """The upper edge of the filters, in Hz."""
        return self.high_freq if self.high_freq > 0 else self.sample_rate / 2 + self.high_freq

    @property
    def frame_length(self) -> int:
        """Samples in a frame."""
        return self.sample_rate * FRAME_MS // 1000

    @property
    def frame_shift(self) -> int:
        """Samples from one frame to the next."""
        return self.sample_rate * SHIFT_MS // 1000

    @property
    def fft_size(self) -> int:
        """The least power of two that holds a frame."""
        return 1 << (self.frame_length - 1).bit_length()


def compute_mfcc(samples: np.ndarray, config: MfccConfig = MfccConfig(), warp: float = 1.0) -> np.ndarray:
    """Turn samples (n,) in the int16 range into float32 (frames, num_ceps). `warp` is Kaldi's `--vtln-warp`."""
    return compute_warped_mfccs(samples, config, [warp])[0]


def compute_warped_mfccs(samples: np.ndarray, config: MfccConfig, warps: Sequence[float]) -> list[np.ndarray]:
    """Like `compute_mfcc` for each warp factor, sharing the Fourier transform."""
    samples = np.ascontiguousarray(samples, np.float32)
    if samples.ndim != 1:
        raise AsrkitError(f"Samples have shape {samples.shape}. Pass one channel, of shape (n,).")
    if config.backend == "python_speech_features":
        return [_python_speech_features(samples, config, warp) for warp in warps]
    count = max(0, 1 + (len(samples) - config.frame_length) // config.frame_shift)
    banks = [_banded_filters(config, warp) for warp in warps]
    outputs = [np.empty((count, config.num_ceps), np.float32) for _ in warps]
    for first in range(0, count, BLOCK_FRAMES):
        last = min(first + BLOCK_FRAMES, count)
        block = samples[first * config.frame_shift : (last - 1) * config.frame_shift + config.frame_length]
        squares = _squared_spectra(block, config)
        mel = np.empty((last - first, config.num_mel_bins), np.float32)
        for output, bank in zip(outputs, banks, strict=True):
            for bins, filters, weights in bank:
                np.matmul(squares[:, bins], weights, out=mel[:, filters])
            np.log(np.maximum(mel, ENERGY_FLOOR, out=mel), out=mel)
            np.matmul(mel, _liftered_dct(config), out=output[first:last])
        if config.use_energy:
            energy = np.log(np.maximum(_frames(block, config).var(axis=1) * config.frame_length, ENERGY_FLOOR))
            for output in outputs:
                output[first:last, 0] = energy
    return outputs


def _frames(block: np.ndarray, config: MfccConfig) -> np.ndarray:
    """A view (frames, frame_length) of contiguous float32 samples."""
    length, shift = config.frame_length, config.frame_shift
    return np.ndarray((1 + (len(block) - length) // shift, length), np.float32, block, strides=(4 * shift, 4))


def _squared_spectra(block: np.ndarray, config: MfccConfig) -> np.ndarray:
    """Each frame's squared real and imaginary parts, interleaved and divided by fft_size: (frames, fft_size + 2).

    Kaldi removes the mean and pre-emphasises within each frame. As the window is zero at a frame's first sample, it
    is the same to pre-emphasise the signal once, then remove what is left of the mean.
    The result is valid until this thread's next call.
    """
    length, leak = config.frame_length, 1 - PREEMPHASIS
    means = np.einsum("ij->i", _frames(block, config)) / length
    # In this order of operations a constant signal cancels exactly, as it does in Kaldi.
    emphasised = block.copy()
    emphasised[1:] -= block[:-1]
    emphasised[1:] += leak * block[:-1]
    padded, spectra = (buffer[: len(means)] for buffer in _workspace(config, threading.get_ident()))
    np.subtract(_frames(emphasised, config), leak * means[:, None], out=padded[:, :length])
    padded *= _windows(config)[: len(means)]
    # With the default norm NumPy transforms in double precision, which takes several times as long.
    parts = np.fft.rfft(padded, norm="ortho", out=spectra).view(np.float32)
    return np.square(parts, out=parts)


@lru_cache(maxsize=128)
def _workspace(config: MfccConfig, thread: int) -> tuple[np.ndarray, np.ndarray]:
    """One thread's buffers for frames and spectra. Fresh ones would cost as much in page faults as the work does."""
    size = config.fft_size
    return np.zeros((BLOCK_FRAMES, size), np.float32), np.empty((BLOCK_FRAMES, size // 2 + 1), np.complex64)


@lru_cache(maxsize=8)
def _windows(config: MfccConfig) -> np.ndarray:
    """Povey's window, padded with zeros. It is repeated for a whole block, since broadcasting is slower."""
    window = np.pad(np.hanning(config.frame_length) ** 0.85, (0, config.fft_size - config.frame_length))
    return np.tile(window.astype(np.float32), (BLOCK_FRAMES, 1))


@lru_cache(maxsize=64)
def _banded_filters(config: MfccConfig, warp: float) -> list[tuple[slice, slice, np.ndarray]]:
    """The mel filters for `_squared_spectra`, in bands that skip most zeros: (columns read, filters, weights)."""
    weights = np.repeat(_mel_filters(config, warp) * config.fft_size, 2, axis=0).astype(np.float32)
    bands = []
    for first in range(0, config.num_mel_bins, BAND_FILTERS):
        filters = slice(first, first + BAND_FILTERS)
        used = np.flatnonzero(weights[:, filters].any(axis=1))
        bins = slice(used[0], used[-1] + 1)
        bands.append((bins, filters, weights[bins, filters].copy()))
    return bands


def _mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


def _mel_filters(config: MfccConfig, warp: float) -> np.ndarray:
    """Triangles on the mel scale, of shape (fft_size / 2 + 1, num_mel_bins)."""
    low, high = config.low_freq, config.top_freq
    corners = np.linspace(_mel(low), _mel(high), config.num_mel_bins + 2)
    if warp != 1:
        # Frequencies are divided by the factor between two knees, and the edges of the band stay in place.
        knees = WARP_LOW * max(1, warp), (config.sample_rate / 2 - WARP_HIGH_MARGIN) * min(1, warp)
        if not (0.5 <= warp <= 2 and low < WARP_LOW and config.sample_rate / 2 - WARP_HIGH_MARGIN < high):
            raise AsrkitError(
                f"Cannot warp by {warp:g} with filters from {low:g} to {high:g} Hz. Use a factor from 0.5 to 2, "
                f"low_freq under {WARP_LOW} Hz, and high_freq within {WARP_HIGH_MARGIN} Hz of half the sample rate."
            )
        warped = [low, knees[0] / warp, knees[1] / warp, high]
        corners = _mel(np.interp(700 * np.expm1(corners / 1127), [low, *knees, high], warped))
    bins = _mel(np.fft.rfftfreq(config.fft_size, 1 / config.sample_rate))[:, None]
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    filters = np.maximum(0, np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre)))
    if not filters.any(axis=0).all():
        raise AsrkitError(f"With num_mel_bins = {config.num_mel_bins}, a filter covers no FFT bin. Use fewer.")
    return filters


@lru_cache(maxsize=8)
def _liftered_dct(config: MfccConfig) -> np.ndarray:
    """The orthonormal DCT-II times the lifter, of shape (num_mel_bins, num_ceps)."""
    bins, order = config.num_mel_bins, np.arange(config.num_ceps)
    dct = np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order)) * np.sqrt(np.where(order, 2, 1) / bins)
    return (dct * (1 + LIFTER / 2 * np.sin(np.pi * order / LIFTER))).astype(np.float32)


def _python_speech_features(samples: np.ndarray, config: MfccConfig, warp: float) -> np.ndarray:
    from python_speech_features import mfcc

    if warp != 1:
        raise AsrkitError("python_speech_features cannot warp frequencies. Use the `kaldi` backend, or no warping.")
    if not len(samples):
        return np.empty((0, config.num_ceps), np.float32)
    return mfcc(
        samples,
        config.sample_rate,
        numcep=config.num_ceps,
        nfilt=config.num_mel_bins,
        nfft=config.fft_size,  # The library's own 512 would cut frames short above 20 kHz.
        lowfreq=config.low_freq,
        highfreq=config.top_freq,
        appendEnergy=config.use_energy,
    ).astype(np.float32)


def kaldi_mfcc_conf(config: MfccConfig) -> str:
    """The text of the `mfcc.conf` that makes Kaldi compute these features."""
    warning = "# Trained on python_speech_features MFCCs, which Kaldi can only approximate.\n"
    return (warning if config.backend != "kaldi" else "") + (
        f"--sample-frequency={config.sample_rate}\n"
        f"--use-energy={str(config.use_energy).lower()}\n"
        f"--num-ceps={config.num_ceps}\n"
        f"--num-mel-bins={config.num_mel_bins}\n"
        f"--low-freq={config.low_freq:g}\n"
        f"--high-freq={config.high_freq:g}\n"
        "--dither=0\n"
        "--allow-downsample=true\n"
    )
