"""Scores of one system trained with several seeds, with intervals and tests that allow for the seed.

The variance over seeds is added to that over speakers or utterances, with Satterthwaite's degrees of freedom. This is
Clark's min F', which errs on the cautious side.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import hypot, sqrt
from statistics import fmean, stdev

from asrkit.scoring.statistics import SMALLEST_P
from asrkit.scoring.wer import Comparison, Counts, Score, compare, rate_interval

Interval = tuple[float, float]


def pool_seeds(scores: Sequence[Score], seed: int = 0) -> Score:
    """Counts summed over the seeds, so that the rate is their mean. Alignments are the first seed's."""
    first = scores[0]
    if len(scores) == 1:
        return first
    total = _summed(scores)
    units = {name: _summed([each.units[name] for each in scores]) for name in first.units}
    speakers = {name: _summed([each.speakers[name] for each in scores]) for name in first.speakers}
    interval = rate_interval(units.values(), seed, repeats=len(scores))
    (low, high), _ = _with_seed_variance([each.wer for each in scores], interval, len(units))
    return replace(first, **vars(total), interval=(max(low, 0.0), high), units=units, speakers=speakers)


def compare_seeds(scores_a: Sequence[Score], scores_b: Sequence[Score], seed: int = 0) -> Comparison:
    """The paired test of two systems with the same seeds. It is never bolder than one that ignores the seeds."""
    plain = compare(pool_seeds(scores_a, seed), pool_seeds(scores_b, seed), seed)
    if len(scores_a) == 1:
        return plain
    differences = [a.wer - b.wer for a, b in zip(scores_a, scores_b, strict=True)]
    interval, p_value = _with_seed_variance(differences, plain.interval, len(scores_a[0].units))
    return Comparison(plain.difference, interval, max(p_value, plain.p_value, SMALLEST_P))


def _summed(parts: Sequence[Counts]) -> Counts:
    return Counts(*(sum(getattr(part, name) for part in parts) for name in Counts.__dataclass_fields__))


def _with_seed_variance(values: Sequence[float], interval: Interval, units: int) -> tuple[Interval, float]:
    """Widen the 95% interval of the mean of one value for each seed. Also returns the p value of a mean of zero."""
    from scipy.special import stdtr, stdtrit

    mean, (low, high), unit_freedom = fmean(values), interval, max(units - 1, 1)
    unit_error = (high - low) / 2 / stdtrit(unit_freedom, 0.975)
    seed_error = stdev(values) / sqrt(len(values))
    if not (error := hypot(unit_error, seed_error)):
        return interval, float(mean == 0)
    freedom = error**4 / (unit_error**4 / unit_freedom + seed_error**4 / (len(values) - 1))
    extra = max(float(stdtrit(freedom, 0.975) * error - (high - low) / 2), 0)
    return (low - extra, high + extra), float(2 * stdtr(freedom, -abs(mean) / error))
