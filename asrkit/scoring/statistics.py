"""Intervals and significance for error counts summed over independent units (speakers or utterances)."""

from functools import lru_cache
from math import sqrt
from statistics import NormalDist

import numpy as np

RESAMPLES = 5000
MAX_GROUPS = 1000
SMALLEST_P = 1e-10  # Rounding in the Fourier transform hides anything much smaller.
_Z = NormalDist().inv_cdf(0.975)


def bootstrap_interval(errors: np.ndarray, words: np.ndarray, seed: int) -> tuple[float, float]:
    """The 95% interval of 100 sum(errors) / sum(words), from two arrays of shape (units,).

    The percentiles are Hesterberg's expanded ones, as the plain ones are too narrow for a few dozen units or fewer.
    """
    group, draws = _resamples(len(errors), seed)
    error_sums, word_sums = (draws @ np.bincount(group, counts) for counts in (errors, words))
    low, high = np.quantile(100 * error_sums / np.maximum(word_sums, 1), _expanded_levels(draws.shape[1]))
    return float(low), float(high)


def wilson_interval(errors: float, words: float) -> tuple[float, float]:
    """The 95% interval, in percent, if each word were an independent trial. Needs errors <= words and words > 0."""
    centre = errors + _Z**2 / 2
    spread = _Z * sqrt(errors * (words - errors) / words + _Z**2 / 4)
    return max(0.0, 100 * (centre - spread) / (words + _Z**2)), 100 * (centre + spread) / (words + _Z**2)


def sign_flip_p_value(differences: np.ndarray) -> float:
    """The exact two-sided p value of a paired permutation test on integer differences of shape (units,).

    Under the null hypothesis each difference is as likely to have the other sign. The sum of the positive ones is
    then a sum of independent two-point variables, whose distribution is a product in the Fourier domain.
    """
    sizes, repeats = np.unique(np.abs(differences), return_counts=True)
    length = int(sizes @ repeats) + 1
    angles = 2 * np.pi * np.fft.rfftfreq(length)
    spectrum = np.exp(-0.5j * (length - 1) * angles)  # The phases of all the factors (1 + exp(-i size angle)) / 2.
    for size, repeat in zip(sizes, repeats, strict=True):
        spectrum *= np.cos(size / 2 * angles) ** repeat
    smaller_side = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    tail = np.fft.irfft(spectrum, length)[: smaller_side + 1].sum()
    return float(np.clip(round(2 * tail, 12), SMALLEST_P, 1))


@lru_cache(maxsize=1)
def _resamples(units: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's group, shape (units,), and how often each resample draws each group, shape (RESAMPLES, groups).

    Past MAX_GROUPS, units are pooled at random. Groups of independent units are independent, so the interval stays
    valid while time and memory stay fixed. The cache lets all the systems of a run share one draw.
    """
    random = np.random.default_rng(seed)
    groups = min(units, MAX_GROUPS)
    draws = np.empty((RESAMPLES, groups))
    for row in draws:
        row[:] = np.bincount(random.integers(groups, size=groups), minlength=groups)
    return random.permutation(units) % groups, draws


def _expanded_levels(units: int) -> tuple[float, float]:
    """The quantile levels at which a normal interval is as wide as Student's."""
    freedom = max(units - 1, 1)
    # The start of the series for Student's quantile, within 0.2% from nine degrees of freedom.
    student = _Z + (_Z**3 + _Z) / (4 * freedom) + (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / (96 * freedom**2)
    level = NormalDist().cdf(-student * sqrt(units / freedom))
    return level, 1 - level
