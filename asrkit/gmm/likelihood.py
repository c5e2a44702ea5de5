"""Mixture likelihoods and Gaussian posteriors, for a tile of sixteen frames at a time."""

from typing import Any, NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.gmm.simd import LANES, add, exp, fma, load, log, maximum, splat, store, subtract

GROUP = 4  # Gaussians scored together: enough independent sums to hide the multiplier's latency.
_MIN_POSTERIOR = 0.002


class PackedGmm(NamedTuple):
    """Mixtures laid out for the kernels. A Gaussian's log-likelihood is `-(constant + |scale * x + shift|^2)`."""

    first_group: np.ndarray  # (pdfs + 1,)
    first_gaussian: np.ndarray  # (pdfs + 1,)
    constants: np.ndarray  # (groups * GROUP,); huge where a group is padded
    terms: np.ndarray  # flat (groups, dim, scale or shift, GROUP)
    dim: int
    widest: int  # the most Gaussians in a pdf, padding included


@subroutine
def fill_lane(tile: np.ndarray, lane: int, frames: np.ndarray, frame: int) -> None:
    """Put a frame in one lane of a flat (dim, LANES) tile."""
    for d in range(frames.shape[1]):
        tile[np.uint64(d * LANES + lane)] = frames[np.uint64(frame), np.uint64(d)]


@subroutine
def score_gaussians(gmm: PackedGmm, pdf: int, tile: np.ndarray, shares: np.ndarray) -> Any:
    """Write the log-likelihoods of the pdf's weighted Gaussians to `shares`, and return the best in each lane."""
    terms, constants = gmm.terms, gmm.constants
    zero = splat(0.0)
    best = splat(-np.inf)
    filled = 0
    for group in range(gmm.first_group[pdf], gmm.first_group[pdf + 1]):
        # Unsigned indices spare numba its test for negative ones.
        g = np.uint64(group * GROUP)
        one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(GROUP)
        a, b = splat(constants[g]), splat(constants[g + one])
        c, e = splat(constants[g + two]), splat(constants[g + three])
        scale = np.uint64(group * gmm.dim * 2 * GROUP)
        for d in range(gmm.dim):
            x = load(tile, d * LANES)
            shift = scale + four
            z = fma(x, splat(terms[scale]), splat(terms[shift]))
            a = fma(z, z, a)
            z = fma(x, splat(terms[scale + one]), splat(terms[shift + one]))
            b = fma(z, z, b)
            z = fma(x, splat(terms[scale + two]), splat(terms[shift + two]))
            c = fma(z, z, c)
            z = fma(x, splat(terms[scale + three]), splat(terms[shift + three]))
            e = fma(z, z, e)
            scale = shift + four
        a, b, c, e = subtract(zero, a), subtract(zero, b), subtract(zero, c), subtract(zero, e)
        best = maximum(maximum(maximum(a, b), maximum(c, e)), best)
        store(shares, filled, a)
        store(shares, filled + LANES, b)
        store(shares, filled + 2 * LANES, c)
        store(shares, filled + 3 * LANES, e)
        filled += GROUP * LANES
    return best


@subroutine
def score_tile(gmm: PackedGmm, pdf: int, tile: np.ndarray, shares: np.ndarray, out: np.ndarray, at: int) -> None:
    """Write the pdf's log-likelihoods to `out[at:]`, and each Gaussian's unnormalised posteriors to `shares`."""
    best, total = score_gaussians(gmm, pdf, tile, shares), splat(0.0)
    for index in range(0, (gmm.first_group[pdf + 1] - gmm.first_group[pdf]) * GROUP * LANES, LANES):
        share = exp(subtract(load(shares, index), best))
        store(shares, index, share)
        total = add(total, share)
    store(out, at, add(best, log(total)))


@subroutine
def _add_frame(sums: np.ndarray, row: int, weight: float, frames: np.ndarray, frame: int) -> None:
    dim = frames.shape[1]
    counts, source = sums[row], frames[frame]
    counts[2 * dim] += weight
    for d in range(dim):
        x = np.float64(source[d])
        counts[d] += weight * x
        counts[np.uint64(dim + d)] += weight * x * x


@subroutine
def _add_gaussian(sums: np.ndarray, row: int, weight: float, table: np.ndarray, gaussian: int) -> None:
    target, source = sums[row], table[gaussian]
    for d in range(len(source)):
        target[d] += weight * source[d]


@kernel
def spread_posteriors(
    gmm: PackedGmm,
    frames: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    pdf_bounds: np.ndarray,
    moments: np.ndarray,
    table: np.ndarray,
    expected: np.ndarray,
) -> float:
    """Share weighted frames among their pdfs' Gaussians, and return the weighted log-likelihood.

    Entry i is frame `rows[i]` with `weights[i]`; `pdf_bounds` delimits each pdf's entries. With an empty `table`,
    `moments[gaussian]` gains posterior * (x, x^2, 1). Otherwise `expected[frame]` gains posterior * `table[gaussian]`.
    """
    tile = np.zeros(gmm.dim * LANES, np.float32)
    shares = np.zeros(gmm.widest * LANES, np.float32)
    scores = np.zeros(LANES, np.float32)
    kept = np.zeros(gmm.widest + 1, np.int64)
    total = 0.0
    for pdf in range(len(pdf_bounds) - 1):
        first = gmm.first_gaussian[pdf]
        size = gmm.first_gaussian[pdf + 1] - first
        for begin in range(pdf_bounds[pdf], pdf_bounds[pdf + 1], LANES):
            lanes = min(LANES, pdf_bounds[pdf + 1] - begin)
            for lane in range(lanes):
                fill_lane(tile, lane, frames, rows[begin + lane])
            score_tile(gmm, pdf, tile, shares, scores, 0)
            for lane in range(lanes):
                n_kept, mass = 0, 0.0
                for k in range(size):
                    share = shares[np.uint64(k * LANES + lane)]
                    kept[np.uint64(n_kept)] = k
                    n_kept += share > _MIN_POSTERIOR
                for k in range(n_kept):
                    mass += shares[kept[k] * LANES + lane]
                frame, weight = rows[begin + lane], weights[begin + lane]
                total += weight * scores[lane]
                for k in range(n_kept):
                    posterior = weight / mass * shares[kept[k] * LANES + lane]
                    if len(table):
                        _add_gaussian(expected, frame, np.float32(posterior), table, first + kept[k])
                    else:
                        _add_frame(moments, first + kept[k], posterior, frames, frame)
    return total
