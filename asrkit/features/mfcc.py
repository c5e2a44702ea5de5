"""Mel-frequency cepstra, equal to those of Kaldi's `compute-mfcc-feats --dither=0`."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, to_builtins
from numpy.lib.stride_tricks import sliding_window_view

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd

FRAME_MS, SHIFT_MS = 25, 10
LIFTER = 22
WARP_LOW, WARP_HIGH_MARGIN = 100, 500  # Kaldi's --vtln-low and --vtln-high, in Hz.
ENERGY_FLOOR = np.finfo(np.float32).eps
QUIET_SHARE = 0.1
BLOCK_FRAMES = 1024  # Keeps the work in cache, and memory flat.
_JOINED_SAMPLES = 1 << 19


class MfccConfig(Config, FrontEnd, frozen=True):
    """The default front end. Frames are 25 ms long and 10 ms apart."""

    kind = "mfcc"
    starts_with_loudness = True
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
    window: Annotated[Literal["povey", "hamming"], Meta(description="Of the `kaldi` backend.")] = "povey"

    def __post_init__(self) -> None:
        if self.num_ceps > self.num_mel_bins:
            raise AsrkitError(f"num_ceps ({self.num_ceps}) exceeds num_mel_bins ({self.num_mel_bins}). Lower it.")
        if self.backend != "kaldi" and self.window != "povey":
            raise AsrkitError("Only the `kaldi` backend has a choice of window. Remove one of the two settings.")
        if not self.low_freq < self.top_freq <= self.sample_rate / 2:
            raise AsrkitError(
                f"The mel filters would span {self.low_freq:g} to {self.top_freq:g} Hz. Set low_freq below "
                f"high_freq, and both within half the sample rate ({self.sample_rate / 2:g} Hz)."
            )

    @property
    def name(self) -> str:
        return self.kind

    @property
    def dim(self) -> int:  # type: ignore[override]
        return self.num_ceps

    @property
    def wants_deltas(self) -> bool:
        return True

    @property
    def frame_shift(self) -> float:  # type: ignore[override]
        return self.shift_samples / self.sample_rate

    @property
    def frame_length(self) -> float:  # type: ignore[override]
        return self.length_samples / self.sample_rate

    @property
    def top_freq(self) -> float:
        """The upper edge of the filters, in Hz."""
        return self.high_freq if self.high_freq > 0 else self.sample_rate / 2 + self.high_freq

    @property
    def length_samples(self) -> int:
        """Samples in a frame."""
        return self.sample_rate * FRAME_MS // 1000

    @property
    def shift_samples(self) -> int:
        """Samples from one frame to the next."""
        return self.sample_rate * SHIFT_MS // 1000

    @property
    def fft_size(self) -> int:
        """The least power of two that holds a frame."""
        return 1 << (self.length_samples - 1).bit_length()

    def compute(self, samples: np.ndarray, warp: float = 1.0) -> np.ndarray:
        return fill_digital_silence(compute_mfcc(samples, self, warp), self)

    def compute_batch(self, batch: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Short utterances are laid end to end, as threads would otherwise spend their time waiting for Python."""
        if self.backend != "kaldi" or type(self) is not MfccConfig:  # A subclass may have its own `compute`.
            return super().compute_batch(batch)
        found = []
        for samples, rows in _joined(batch, self):
            cepstra = self._checked(compute_mfcc(samples, self), len(samples))
            found += [fill_digital_silence(cepstra[own], self) for own in rows]
        return found

    def count_frames(self, n_samples: int) -> int:
        return max(0, 1 + (n_samples - self.length_samples) // self.shift_samples)

    def warped(self, factor: float) -> FrontEnd | None:
        return _WarpedMfcc(self, factor) if self.backend == "kaldi" else None

    def description(self) -> dict[str, Any]:
        return {"kind": self.kind, **to_builtins(self)}


class _WarpedMfcc(FrontEnd):
    def __init__(self, config: MfccConfig, warp: float) -> None:
        self.config, self.warp = config, warp
        self.dim, self.sample_rate, self.frame_shift = config.dim, config.sample_rate, config.frame_shift

    def compute(self, samples: np.ndarray) -> np.ndarray:
        return self.config.compute(samples, self.warp)


DEFAULT_MFCC = MfccConfig()


def _joined(batch: Iterable[np.ndarray], config: MfccConfig) -> Iterator[tuple[np.ndarray, list[slice]]]:
    """Signals in which each utterance starts a frame, and the frames that lie wholly within each."""
    shift, padding = config.shift_samples, np.zeros(config.shift_samples, np.float32)
    pieces, rows, first = list[np.ndarray](), list[slice](), 0
    for samples in batch:
        if len(samples) > _JOINED_SAMPLES or first * shift > _JOINED_SAMPLES:
            if rows:
                yield np.concatenate(pieces), rows
            pieces, rows, first = [], [], 0
        if len(samples) > _JOINED_SAMPLES:
            yield samples, [slice(None)]
            continue
        pieces += [samples, padding[: -len(samples) % shift]]
        rows.append(slice(first, first + config.count_frames(len(samples))))
        first += -(-len(samples) // shift)
    if rows:
        yield np.concatenate(pieces), rows


def compute_mfcc(samples: np.ndarray, config: MfccConfig = DEFAULT_MFCC, warp: float = 1.0) -> np.ndarray:
    """Turn samples (n,) in the int16 range into float32 (frames, num_ceps). `warp` is Kaldi's `--vtln-warp`."""
    return compute_warped_mfccs(samples, config, [warp])[0]


def compute_warped_mfccs(samples: np.ndarray, config: MfccConfig, warps: Sequence[float]) -> list[np.ndarray]:
    """Like `compute_mfcc` for each warp factor, sharing the Fourier transform."""
    samples = np.ascontiguousarray(samples, np.float32)
    if samples.ndim != 1:
        raise AsrkitError(f"Samples have shape {samples.shape}. Pass one channel, of shape (n,).")
    if config.backend == "python_speech_features":
        return [_python_speech_features(samples, config, warp) for warp in warps]
    # It loads numba, which settings have no need of.
    from asrkit.features.filterbank import cosine_transform, filter_energies, make_plan

    length, shift = config.length_samples, config.shift_samples
    plan, bank = make_plan(length, shift, config.fft_size, config.window), _filter_bank(config, tuple(warps))
    count = config.count_frames(len(samples))
    cepstra = np.empty((len(warps), count, config.num_ceps), np.float32)
    for first in range(0, count, BLOCK_FRAMES):
        rows = slice(first, first + BLOCK_FRAMES)
        block = samples[first * shift : (first + BLOCK_FRAMES - 1) * shift + length]
        logs = np.log(np.maximum(filter_energies(block, plan, *bank), ENERGY_FLOOR))
        for own, out in zip(np.split(logs, len(warps)), cepstra, strict=True):
            cosine_transform(own, _liftered_dct(config), out[rows])
        if config.use_energy:
            energies = sliding_window_view(block, length)[::shift].var(axis=1) * length
            cepstra[:, rows, 0] = np.log(np.maximum(energies, ENERGY_FLOOR))
    return list(cepstra)


def mel_energies(samples: np.ndarray, config: MfccConfig, length: int, shift: int) -> np.ndarray:
    """The power in each mel filter, (frames, num_mel_bins), for frames of another length and shift, in samples."""
    from asrkit.features.filterbank import filter_energies, make_plan

    if len(samples) < length:
        return np.zeros((0, config.num_mel_bins), np.float32)
    plan = make_plan(length, shift, config.fft_size, config.window)
    return filter_energies(np.ascontiguousarray(samples, np.float32), plan, *_filter_bank(config, (1.0,))).T


def fill_digital_silence(cepstra: np.ndarray, config: MfccConfig = DEFAULT_MFCC) -> np.ndarray:
    """Replace frames of exact zeros, as an editor's padding gives, with the utterance's own quietest frames.

    Without dither such frames lie far from any that a microphone gives: they drag the mean and are decoded as words.
    Kaldi has no such step. Cepstra (frames, num_ceps) with none of these frames, or only these, come back unchanged.
    """
    floor = np.log(ENERGY_FLOOR) * (1 if config.use_energy else config.num_mel_bins**0.5)
    silent = cepstra[:, 0] < floor + 0.01
    if not silent.any():
        return cepstra
    silent = np.convolve(silent, np.ones(5))[2:-2] > 0  # Two frames on each side overlap the zeros.
    if silent.all():
        return cepstra
    sound = cepstra[~silent]
    quietest = sound[sound[:, 0] <= np.quantile(sound[:, 0], QUIET_SHARE)]
    filled = cepstra.copy()
    filled[silent] = np.resize(quietest, (silent.sum(), config.num_ceps))
    return filled


@lru_cache(maxsize=64)
def _filter_bank(config: MfccConfig, warps: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The filters of every warp, (filters, fft_size / 2), and the range of bins that each covers, (filters, 2)."""
    filters = np.concatenate([_mel_filters(config, warp) for warp in warps]).astype(np.float32)
    starts = (filters > 0).argmax(axis=1)
    return filters, np.column_stack([starts, starts + (filters > 0).sum(axis=1)])


def _mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


def _mel_filters(config: MfccConfig, warp: float) -> np.ndarray:
    """Triangles on the mel scale, of shape (num_mel_bins, fft_size / 2). Kaldi leaves out the last bin too."""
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
    bins = _mel(np.fft.rfftfreq(config.fft_size, 1 / config.sample_rate)[:-1])
    left, centre, right = corners[:-2, None], corners[1:-1, None], corners[2:, None]
    filters = np.maximum(0, np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre)))
    if not filters.any(axis=1).all():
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
        f"--window-type={config.window}\n"
        "--dither=0\n"
        "--allow-downsample=true\n"
    )
