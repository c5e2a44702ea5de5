"""The compiled core of the front end: from samples to the energy in each mel filter.

LANES frames are transformed side by side. Every inner loop runs across those frames, so that each step of a plain
radix-2 FFT becomes vector instructions. That is several times as fast as a library FFT on one frame after another.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel

LANES = 64
PREEMPHASIS = np.float32(0.97)

_kernel = partial(kernel, fastmath={"contract"})


class Plan(NamedTuple):
    """Tables for one frame length, shift and FFT size."""

    shift: int
    window: np.ndarray  # (length,)
    offsets: np.ndarray  # (length,): where `_transpose` puts each sample of a tile's first frame
    reversed_bits: np.ndarray  # (size / 2,)
    twiddles: np.ndarray  # (size / 2,): exp(-2 pi i k / size)


@cache
def make_plan(length: int, shift: int, size: int, window: str) -> Plan:
    """Plan frames of `length` samples under Povey's or Hamming's window, padded to `size`, a power of two."""
    hops, phases = np.divmod(np.arange(length), shift)
    bits = size.bit_length() - 2
    return Plan(
        shift,
        (np.hamming(length) if window == "hamming" else np.hanning(length) ** 0.85).astype(np.float32),
        (phases * (LANES + length // shift) + hops).astype(np.uint32),
        np.array([int(f"{k:0{bits}b}"[::-1], 2) for k in range(size // 2)], np.uint32),
        np.exp(-2j * np.pi * np.arange(size // 2) / size).astype(np.complex64),
    )


@_kernel
def filter_energies(samples: np.ndarray, plan: Plan, filters: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the power in each filter, (filters, frames), for float32 samples that hold at least one frame.

    `filters` is (filters, size / 2), and `spans` (filters, 2) bounds the bins in which each is not zero.
    """
    length, half = len(plan.window), len(plan.twiddles)
    count = 1 + (len(samples) - length) // plan.shift
    tile = np.zeros(plan.shift * (LANES + length // plan.shift), np.float32)
    points = np.empty((half, 2 * LANES), np.float32)  # A row holds every lane's real part, then every imaginary part.
    power = np.empty((half, LANES), np.float32)
    energies = np.zeros((len(filters), count + LANES), np.float32)
    for first in range(0, count, LANES):
        lanes = min(LANES, (count - first + 15) // 16 * 16)  # Whole vectors. The spare lanes are cut off at the end.
        _transpose(samples[first * plan.shift :], plan.shift, tile)
        _load_frames(tile, plan, lanes, points)
        _fft(points, plan.twiddles, lanes)
        _real_power(points, plan.twiddles, lanes, power)
        for index in range(len(filters)):
            row = energies[index, first:]
            for k in range(spans[index, 0], spans[index, 1]):
                weight = filters[index, k]
                for lane in range(lanes):
                    row[lane] += weight * power[k, lane]
    return energies[:, :count]


@_kernel
def cosine_transform(logs: np.ndarray, basis: np.ndarray, cepstra: np.ndarray) -> None:
    """Write `logs.T @ basis`. Unlike BLAS, it rounds a frame alike whatever its neighbours."""
    total = np.empty(len(cepstra), np.float32)
    for order in range(basis.shape[1]):
        total[:] = 0
        for index in range(len(logs)):
            weight, row = basis[index, order], logs[index]
            for frame in range(len(total)):
                total[frame] += weight * row[frame]
        for frame in range(len(total)):
            cepstra[frame, order] = total[frame]


@_kernel
def _transpose(samples: np.ndarray, shift: int, tile: np.ndarray) -> None:
    """Lay samples out so that those one frame apart are neighbours."""
    columns = tile.reshape(shift, -1)
    for hop in range(columns.shape[1]):
        piece = samples[hop * shift : (hop + 1) * shift]
        for phase in range(len(piece)):
            columns[phase, hop] = piece[phase]


@_kernel
def _load_frames(tile: np.ndarray, plan: Plan, lanes: int, points: np.ndarray) -> None:
    """Remove each frame's mean, pre-emphasise and window. Even samples become real parts, and odd ones imaginary."""
    offsets, length = plan.offsets, len(plan.window)
    means = np.zeros(LANES, np.float32)
    for offset in offsets:
        for lane in range(lanes):
            means[lane] += tile[np.uint64(offset + lane)]
    means /= np.float32(length)
    points[:] = 0
    for n in range(length):
        row, part = plan.reversed_bits[n // 2], n % 2 * LANES
        weight, now, before = plan.window[n], offsets[n], offsets[max(n - 1, 0)]
        for lane in range(lanes):
            # Unsigned indices spare the check for negative ones, which would stop the loop from being vectorised.
            sample = tile[np.uint64(now + lane)] - means[lane]
            previous = tile[np.uint64(before + lane)] - means[lane]
            points[row, np.uint64(part + lane)] = weight * (sample - PREEMPHASIS * previous)


@_kernel
def _fft(points: np.ndarray, twiddles: np.ndarray, lanes: int) -> None:
    """Transform complex points that are in bit-reversed order, in place."""
    half, span = len(points), 1
    while span < half:
        step = half // span
        for start in range(0, half, 2 * span):
            for k in range(span):
                # Views of the rows: with two-dimensional indices the compiler gives up on vectors here.
                top, bottom, twiddle = points[start + k], points[start + k + span], twiddles[k * step]
                for lane in range(lanes):
                    real = twiddle.real * bottom[lane] - twiddle.imag * bottom[LANES + lane]
                    imag = twiddle.real * bottom[LANES + lane] + twiddle.imag * bottom[lane]
                    top_real, top_imag = top[lane], top[LANES + lane]
                    top[lane], top[LANES + lane] = top_real + real, top_imag + imag
                    bottom[lane], bottom[LANES + lane] = top_real - real, top_imag - imag
        span *= 2


@_kernel
def _real_power(points: np.ndarray, twiddles: np.ndarray, lanes: int, power: np.ndarray) -> None:
    """Separate the spectra E and O of the even and odd samples, and take |E + twiddle O|^2."""
    half = len(points)
    for k in range(half):
        mirror, twiddle = half - k if k else 0, twiddles[k]
        for lane in range(lanes):
            odd_real = points[k, LANES + lane] + points[mirror, LANES + lane]
            odd_imag = points[mirror, lane] - points[k, lane]
            real = points[k, lane] + points[mirror, lane] + twiddle.real * odd_real - twiddle.imag * odd_imag
            imag = points[k, LANES + lane] - points[mirror, LANES + lane]
            imag += twiddle.real * odd_imag + twiddle.imag * odd_real
            power[k, lane] = np.float32(0.25) * (real * real + imag * imag)
