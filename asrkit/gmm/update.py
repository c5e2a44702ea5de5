"""Pure functions from statistics to new mixtures: maximum likelihood, splitting and extended Baum-Welch."""

import heapq

import numpy as np

from asrkit.gmm.mixtures import Gmm
from asrkit.gmm.stats import GmmStats, mean_and_variance, split_moments

_MIN_WEIGHT = 1e-5
_MIN_COUNT = 1.0
_TRACE = 1e-3
_OFFSET_ROUNDS = 2
_VARIANCE_TIE, _WEIGHT_TIE = 8.0, 0.3


def variance_floor(stats: GmmStats, share: float) -> np.ndarray:
    """A share of the variance of all frames, kept above zero for a constant dimension."""
    means, variances = mean_and_variance(stats.moments.sum(axis=0))
    return np.maximum(share * variances, 1e-10 * (1 + means**2))


def estimate_gmm(
    gmm: Gmm, stats: GmmStats, floor_share: float, prior_frames: float = 0.0, is_whole: bool = True
) -> Gmm:
    """The M step. Each variance is drawn toward its pdf's mean variance by a prior count, `prior_frames`.

    A Gaussian with no frames keeps its parameters; a pdf with none becomes the Gaussian of all frames, if the
    statistics are of the whole data.
    """
    means, variances = mean_and_variance(stats.moments)
    counts = stats.counts[:, None]
    pdf_counts = gmm.sum_by_pdf(counts)[gmm.pdf_of]
    if prior_frames:
        typical = gmm.sum_by_pdf(counts * variances)[gmm.pdf_of] / np.maximum(pdf_counts, _MIN_COUNT)
        variances = (counts * variances + prior_frames * typical) / (counts + prior_frames)
    starved, unseen = stats.counts < _MIN_COUNT, (pdf_counts[:, 0] < 3 * _MIN_COUNT) & is_whole
    means[starved], variances[starved] = gmm.means[starved], gmm.variances[starved]
    means[unseen], variances[unseen] = mean_and_variance(stats.moments.sum(axis=0))
    return _normalised(
        gmm, stats.counts / np.maximum(pdf_counts[:, 0], _MIN_COUNT), means, variances, stats, floor_share
    )


def counterparts(starts: np.ndarray, families: np.ndarray) -> np.ndarray:
    """Number the Gaussians so that those at one place in the mixtures of a family of pdfs are alike."""
    sizes = np.diff(starts)
    widths = np.zeros(families.max() + 1, int)
    widths[families] = sizes
    return np.arange(starts[-1]) + np.repeat((np.cumsum(widths) - widths)[families] - starts[:-1], sizes)


def _pooled(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the sum of its group's rows."""
    from scipy.sparse import csc_array  # Slow to import, and recognition does without it.

    members = csc_array((np.ones(len(groups)), groups, np.arange(len(groups) + 1)))
    return (members @ values)[groups]


def estimate_in_families(
    gmm: Gmm, stats: GmmStats, families: np.ndarray, floor_share: float, variance_prior: float, family_prior: float
) -> Gmm:
    """A MAP M step, in which each Gaussian is drawn toward its counterparts in related pdfs.

    The prior for a mean is the counterparts' mean plus an offset for its own pdf, as if a family shared its voices and
    differed only in context. It counts as `family_prior` frames. Variances are tied more tightly, and weights less.
    """
    kin, family_of = counterparts(gmm.starts, families), families[gmm.pdf_of]
    # A trace of the present model keeps in place what has no frames.
    present = np.column_stack([gmm.means, gmm.variances + gmm.means**2, np.ones(gmm.n_gaussians)])
    sums, squares, counts = split_moments(stats.moments + _TRACE * present)
    kin_counts, family_counts, offsets = _pooled(kin, counts), _pooled(family_of, counts), np.zeros(1)
    for _ in range(_OFFSET_ROUNDS):
        centres = _pooled(kin, sums - counts * offsets) / kin_counts
        offsets = (gmm.sum_by_pdf(sums - counts * centres) / (gmm.sum_by_pdf(counts) + _MIN_COUNT))[gmm.pdf_of]
    means = (sums + family_prior * (centres + offsets)) / (counts + family_prior)
    scatter = np.maximum(squares - 2 * means * sums + counts * means**2, 0)
    typical = _pooled(family_of, scatter) / family_counts
    typical = (_pooled(kin, scatter) + variance_prior * typical) / (kin_counts + variance_prior)
    variances = (scatter + _VARIANCE_TIE * family_prior * typical) / (counts + _VARIANCE_TIE * family_prior)
    weights = (counts + _WEIGHT_TIE * family_prior * kin_counts / family_counts)[:, 0]
    unseen = family_counts[:, 0] < 3 * _MIN_COUNT
    means[unseen], variances[unseen] = mean_and_variance(stats.moments.sum(axis=0))
    return _normalised(gmm, weights / gmm.sum_by_pdf(weights)[gmm.pdf_of], means, variances, stats, floor_share)


def _normalised(
    gmm: Gmm, weights: np.ndarray, means: np.ndarray, variances: np.ndarray, stats: GmmStats, floor_share: float
) -> Gmm:
    weights = np.maximum(weights, _MIN_WEIGHT)
    weights /= gmm.sum_by_pdf(weights)[gmm.pdf_of]
    return Gmm(gmm.starts, weights, means, np.maximum(variances, variance_floor(stats, floor_share)))


def split_gaussians(gmm: Gmm, sizes: np.ndarray, rng: np.random.Generator, families: np.ndarray | None = None) -> Gmm:
    """Grow each pdf to `sizes[pdf]` Gaussians, splitting its heaviest again and again. A family splits as one."""
    sizes = np.maximum(sizes, np.diff(gmm.starts))
    if sizes.sum() == gmm.n_gaussians:
        return gmm
    starts = np.concatenate([[0], np.cumsum(sizes)])
    slots = np.arange(gmm.n_gaussians) + (starts - gmm.starts)[gmm.pdf_of]
    weights, means, variances = np.zeros(starts[-1]), np.zeros((starts[-1], gmm.dim)), np.ones((starts[-1], gmm.dim))
    weights[slots], means[slots], variances[slots] = gmm.weights, gmm.means, gmm.variances
    families = np.arange(gmm.n_pdfs) if families is None else families
    kin, heaviness = counterparts(starts, families), np.zeros(starts[-1])
    heaviness[slots] = _pooled(counterparts(gmm.starts, families), gmm.weights)
    splits = []
    for start, size, wanted in zip(starts.tolist(), np.diff(gmm.starts).tolist(), sizes.tolist(), strict=False):
        heap = sorted((-heaviness[g], g, 0) for g in range(start, start + size)) if wanted > size else []
        for new in range(start + size, start + wanted):
            weight, old, depth = heapq.heappop(heap)
            heapq.heappush(heap, (weight / 2, old, depth + 1))
            heapq.heappush(heap, (weight / 2, new, depth + 1))
            splits.append((depth, old, new))
    table = np.array(splits)
    for depth in range(table[:, 0].max() + 1):
        _, old, new = table[table[:, 0] == depth].T
        shared = np.unique(kin[new], return_inverse=True)[1]
        step = 0.2 * np.sqrt(variances[old]) * rng.standard_normal((shared.max() + 1, gmm.dim))[shared]
        means[new], means[old] = means[old] + step, means[old] - step
        weights[new] = weights[old] = weights[old] / 2
        variances[new] = variances[old]
    return Gmm(starts, weights, means, variances)


def estimate_gmm_ebw(
    gmm: Gmm, numerator: GmmStats, denominator: GmmStats, floor: np.ndarray, damping: float, prior_frames: float
) -> Gmm:
    """Extended Baum-Welch for means and variances (Povey et al. 2008), smoothed toward the present model.

    Each Gaussian's constant D is `damping` times its denominator count plus `prior_frames`, or twice the least
    value that keeps its variances positive if that is more.
    """
    sums, squares, counts = split_moments(numerator.moments - denominator.moments)
    # About the present mean, a new variance is positive when v D^2 + (squares + counts v) D + ... is.
    squares = squares - 2 * sums * gmm.means + counts * gmm.means**2
    sums = sums - counts * gmm.means
    linear, constant = squares + counts * gmm.variances, counts * squares - sums**2
    root = (np.sqrt(np.maximum(linear**2 - 4 * gmm.variances * constant, 0)) - linear) / (2 * gmm.variances)
    smoothing = np.maximum(damping * denominator.counts + prior_frames, 2 * root.max(axis=1))[:, None] + 1e-3
    shifts = sums / (counts + smoothing)
    variances = (squares + smoothing * gmm.variances) / (counts + smoothing) - shifts**2
    return Gmm(gmm.starts, gmm.weights, gmm.means + shifts, np.maximum(variances, floor))
