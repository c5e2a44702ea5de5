"""Screen every pair of phones, tune gamma on development speakers, and score the confusable pairs on test."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

import msgspec
import numpy as np

from asrkit.jobs import Jobs
from asrkit.phone_pairs.broad_classes import BROAD_CLASSES, KINDS, MIXED, OTHER, pair_class, pair_kind
from asrkit.phone_pairs.classify import Phone, Scores, prepare_phones, score_pair, train_phone
from asrkit.phone_pairs.config import GAMMA_GRIDS, PhonePairsConfig
from asrkit.phone_pairs.tokens import N_FRAMES, Tokens
from asrkit.progress import log, progress
from asrkit.scoring.statistics import bootstrap_interval
from asrkit.transforms.lde import floor_scatter
from asrkit.transforms.smoothness import ORDERS, smooth_scatter

Json = dict[str, Any]
Pair = tuple[str, str]
Gammas = Mapping[int, Sequence[float]]

FORMAT_VERSION = 1
METHODS = ("lde", *(f"slde-{order}" for order in ORDERS))
_PLAIN: Gammas = {0: [0.0]}
_PICTURED_GAMMAS = (0.0, 0.01, 0.5, 0.999)


class _Classifiers:
    """Pair classifiers trained on at most `count` tokens of each phone, or on all if it is 0."""

    def __init__(self, phones: Iterable[Phone], count: int, config: PhonePairsConfig, jobs: Jobs) -> None:
        self.phones = {phone.name: phone for phone in jobs.map(train_phone, phones, count=count, config=config)}
        self.config, self.jobs = config, jobs

    def score(self, gammas: Mapping[Pair, Gammas], description: str) -> dict[Pair, Scores]:
        firsts, seconds = ([self.phones[pair[side]] for pair in gammas] for side in (0, 1))
        scores = self.jobs.map(score_pair, firsts, seconds, gammas.values(), config=self.config)
        return dict(zip(gammas, progress(scores, description, len(gammas)), strict=True))

    def sweep(self, pairs: Sequence[Pair], grid: Sequence[float]) -> dict[Pair, Scores]:
        """Scores of shape (orders, gammas, tokens). The grid starts at 0, which is the same for every order."""
        gammas = {order: grid[1:] if order else grid for order in ORDERS}
        rows = np.insert(1 + np.arange(len(ORDERS) * len(grid[1:])).reshape(len(ORDERS), -1), 0, 0, axis=1)
        scores = self.score(dict.fromkeys(pairs, gammas), "Sweeping gamma")
        return {pair: Scores(dev[rows], test[rows]) for pair, (dev, test) in scores.items()}

    def summary(self, correct: Mapping[Pair, np.ndarray]) -> Json:
        """Pool (methods, tokens) test results. Intervals resample speakers, so they need two of them."""
        summary: Json = {"pairs": len(correct), "tokens": sum(rows.shape[1] for rows in correct.values())}
        if not correct:
            return summary | {"speakers": 0, "accuracy": dict.fromkeys(METHODS), "gains": {}}
        pooled = np.hstack(list(correct.values()))
        speakers = np.concatenate([self.phones[name].test_speakers for pair in correct for name in pair])
        _, speakers, tokens = np.unique(speakers, return_inverse=True, return_counts=True)
        gains = {}
        for method, row in zip(METHODS[1:], pooled[1:].astype(int) - pooled[0], strict=True):
            interval = bootstrap_interval(np.bincount(speakers, row), tokens, self.config.seed)
            gains[method] = {"gain": _percent(row), "interval": _rounded(interval) if len(tokens) > 1 else None}
        accuracy = dict(zip(METHODS, _percent(pooled), strict=True))
        return summary | {"speakers": len(tokens), "accuracy": accuracy, "gains": gains}

    def table(self, correct: Mapping[Pair, np.ndarray]) -> Json:
        """The summary of these pairs, and under `classes` that of each broad class among them."""
        classes = {
            name: self.summary(members)
            for name in (*BROAD_CLASSES, OTHER, MIXED)
            if (members := {pair: rows for pair, rows in correct.items() if pair_class(*pair) == name})
        }
        return self.summary(correct) | {"classes": classes}


def _rounded(values: Any) -> Any:
    return np.round(values, 4).tolist()


def _percent(correct: np.ndarray) -> Any:
    return _rounded(100 * correct.mean(axis=-1))


def _pool(scores: Iterable[Scores]) -> Scores:
    return Scores(*(np.concatenate(side, axis=-1) for side in zip(*scores, strict=True)))


def _best_on_dev(sweep: Scores) -> np.ndarray:
    """Each order's place in the grid. A tie goes to the smaller gamma."""
    return sweep.dev.sum(axis=-1).argmax(axis=1)


def _below(accuracies: Mapping[Pair, float], threshold: float) -> list[Pair]:
    """The pairs under the threshold, hardest first."""
    return sorted((pair for pair in accuracies if accuracies[pair] < threshold), key=accuracies.__getitem__)


def _spread(pairs: Sequence[Pair], most: int) -> list[Pair]:
    """At most `most` pairs, evenly spaced along the list."""
    count = min(most, len(pairs))
    return [pairs[(2 * place + 1) * len(pairs) // (2 * count)] for place in range(count)]


def _tune(classifiers: _Classifiers, confusable: Sequence[Pair]) -> tuple[dict[str, list[float]], Json]:
    """Each kind's gamma for each order, and the curves of figures 1 and 2. A kind with no pairs takes the pool's."""
    if not confusable:
        return {}, {}
    config = classifiers.config
    grid = GAMMA_GRIDS[config.gamma_grid]
    swept = {
        kind: _spread(members, config.tuning_pairs)
        for kind in KINDS
        if (members := [pair for pair in confusable if pair_kind(*pair) == kind])
    }
    scores = classifiers.sweep([pair for pairs in swept.values() for pair in pairs], grid)
    pooled = {kind: _pool(scores[pair] for pair in pairs) for kind, pairs in swept.items()}
    overall = _pool(pooled.values())
    chosen = {kind: [grid[place] for place in _best_on_dev(pooled.get(kind, overall))] for kind in KINDS}
    curves = {
        kind: {
            "pairs": len(swept[kind]),
            "gammas": list(grid),
            "dev": dict(zip(METHODS[1:], _percent(sweep.dev), strict=True)),
            "test": dict(zip(METHODS[1:], _percent(sweep.test), strict=True)),
        }
        for kind, sweep in pooled.items()
    }
    return chosen, curves


def _gain_curve(phones: Sequence[Phone], confusable: Sequence[Pair], config: PhonePairsConfig, jobs: Jobs) -> list:
    """The same pairs at each size that three pairs (or all) can supply, with gamma tuned again on the coarse grid."""
    sizes = {phone.name: len(phone.train) for phone in phones}
    supply = {pair: min(sizes[name] for name in pair) for pair in confusable}
    reach = min(sorted(supply.values())[-3:], default=0)
    counts = sorted({count for count in config.curve_tokens if count <= reach})
    if confusable and (unreached := sorted(set(config.curve_tokens) - set(counts))):
        log.info(f"The gain curve leaves out {unreached} tokens per class, as its pairs have only {reach}.")
    if not counts:
        return []
    pairs = _spread([pair for pair in confusable if supply[pair] >= counts[-1]], config.curve_pairs)
    needed = [phone for phone in phones if any(phone.name in pair for pair in pairs)]
    grid = GAMMA_GRIDS["coarse"]
    curve = []
    for count in counts:
        classifiers = _Classifiers(needed, count, config, jobs)
        scores = classifiers.sweep(pairs, grid)
        best = _best_on_dev(_pool(scores.values()))
        rows = [0, *range(len(ORDERS))], [0, *best]
        summary = classifiers.summary({pair: sweep.test[rows] for pair, sweep in scores.items()})
        gamma = {method: grid[place] for method, place in zip(METHODS[1:], best, strict=True)}
        curve.append({"tokens_per_class": count, "gamma": gamma} | summary)
    return curve


def _inverse_scatter(first: Phone, second: Phone) -> Json:
    """Figure 3: the first coefficient's 23 x 23 part of the inverse of S_w, smoothed with order 2. Each peaks at 1."""
    within = floor_scatter(first.within + second.within)
    step = len(within) // N_FRAMES
    parts = [np.linalg.inv(smooth_scatter(within, gamma, 2, N_FRAMES))[::step, ::step] for gamma in _PICTURED_GAMMAS]
    images = [_rounded(part / np.abs(part).max()) for part in parts]
    return {"phones": [first.name, second.name], "gammas": list(_PICTURED_GAMMAS), "images": images}


def run_study(train: Tokens, dev: Tokens, test: Tokens, config: PhonePairsConfig, jobs: Jobs) -> Json:
    """The paper's experiments, as plain JSON data; docs/smoothed-lde.md lists the keys. Accuracies are in percent.

    Departure: plain LDE's accuracy on `dev` picks the confusable pairs, and `dev` picks gamma. The paper's rule, which
    reads test results, is under `test_picked`. With no confusable pair, each accuracy is None.
    """
    settings = msgspec.json.decode(msgspec.json.encode(config.checked()))
    phones = prepare_phones(train, dev, test, config)
    classifiers = _Classifiers(phones, config.tokens_per_class, config, jobs)
    plain = classifiers.score(dict.fromkeys(combinations(classifiers.phones, 2), _PLAIN), "Screening phone pairs")
    on_dev = {pair: _percent(scores.dev[0]) for pair, scores in plain.items()}
    on_test = {pair: _percent(scores.test[0]) for pair, scores in plain.items()}
    found = _below(on_dev, config.fairly_confusable)
    confusable = found[: config.max_pairs]
    if len(found) > config.max_pairs:
        log.warning(f"Only the hardest {config.max_pairs} of {len(found)} confusable pairs are scored: see max_pairs.")
    chosen, curves = _tune(classifiers, confusable)

    suspects = _below(on_test, config.fairly_confusable + config.test_rule_margin)[: config.max_pairs] if chosen else []
    gammas = {
        pair: {order: [gamma] for order, gamma in zip(ORDERS, chosen[pair_kind(*pair)], strict=True)}
        for pair in (*confusable, *suspects)
    }
    smoothed = classifiers.score(gammas, "Scoring confusable pairs")
    correct = {pair: np.vstack([plain[pair].test, scores.test]) for pair, scores in smoothed.items()}

    def tables(accuracies: Mapping[Pair, float]) -> Json:
        thresholds = {"fairly": config.fairly_confusable, "highly": config.highly_confusable}
        return {
            name: classifiers.table({pair: correct[pair] for pair in _below(accuracies, threshold)})
            for name, threshold in thresholds.items()
        }

    dev_picked = tables({pair: on_dev[pair] for pair in confusable})
    named = {name for tokens in (train, dev, test) for name in tokens.phones.tolist()}
    return {
        "format_version": FORMAT_VERSION,
        "config": settings,
        "accuracy": dev_picked["fairly"]["accuracy"],
        "gains": dev_picked["fairly"]["gains"],
        "training_tokens": {name: len(phone.train) for name, phone in classifiers.phones.items()},
        "phones_left_out": sorted(named - set(classifiers.phones)),
        "pairs_screened": len(plain),
        "pairs_confusable": len(found),
        "gamma": {kind: dict(zip(METHODS[1:], values, strict=True)) for kind, values in chosen.items()},
        "dev_picked": dev_picked,
        "test_picked": tables({pair: min(_percent(correct[pair])) for pair in suspects}),
        "pairs": [
            {
                "phones": list(pair),
                "dev_accuracy": on_dev[pair],
                "tokens": correct[pair].shape[1],
                "accuracy": dict(zip(METHODS, _percent(correct[pair]), strict=True)),
            }
            for pair in confusable
        ],
        "gamma_curves": curves,
        "inverse_scatter": _inverse_scatter(*map(classifiers.phones.__getitem__, found[0])) if found else None,
        "gain_curve": _gain_curve(phones, confusable, config, jobs),
    }
