"""Time the gamma sweep of the phone-pair study beside a plain SciPy and scikit-learn loop, and compare answers.

    python benchmarks/phone_pairs.py train.npz dev.npz --pairs 3

The files come from `Tokens.save`. Each side gets one thread and builds each pair's graphs once.
"""

import json
import time
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors, kneighbors_graph
from threadpoolctl import threadpool_limits

from asrkit.cli import main as run_command
from asrkit.errors import AsrkitError
from asrkit.phone_pairs.broad_classes import pair_class
from asrkit.phone_pairs.classify import Phone, pair_dim, prepare_phones, score_pair, train_phone
from asrkit.phone_pairs.config import GAMMA_GRIDS, PhonePairsConfig
from asrkit.phone_pairs.tokens import N_FRAMES, Tokens
from asrkit.transforms.lde import floor_scatter
from asrkit.transforms.smoothness import ORDERS, smoothness_penalty

# Float32 distances may swap two neighbours that are almost equally far.
LEAST_AGREEMENT = 0.999


def _plain_scatter(tokens: np.ndarray, directed: Any, n_neighbours: int) -> np.ndarray:
    return tokens.T @ (sparse.csgraph.laplacian(directed.maximum(directed.T)) @ tokens) / n_neighbours


def plain_loop(first: Phone, second: Phone, gammas: Mapping[int, Sequence[float]], config: PhonePairsConfig) -> Any:
    """Whether each development token is classified correctly, as (projections, tokens)."""
    a, b = (phone.train[: config.tokens_per_class].astype(float) for phone in (first, second))
    tokens, labels = np.vstack([a, b]), np.repeat([0, 1], [len(a), len(b)])
    held_out, truth = np.vstack([first.dev, second.dev]), np.repeat([0, 1], [len(first.dev), len(second.dev)])
    own = sparse.block_diag([kneighbors_graph(x, min(config.within_neighbours, len(x) - 1)) for x in (a, b)])
    forward, backward = (
        NearestNeighbors(n_neighbors=min(config.between_neighbours, len(y))).fit(y).kneighbors_graph(x)
        for x, y in ((a, b), (b, a))
    )
    within = floor_scatter(_plain_scatter(tokens, own.tocsr(), config.within_neighbours))
    between = _plain_scatter(tokens, sparse.bmat([[None, forward], [backward, None]]), config.between_neighbours)

    def weights(distances: np.ndarray) -> np.ndarray:
        return np.exp((distances[:, :1] ** 2 - distances**2) / config.tau)

    correct = []
    for order, values in gammas.items():
        penalty = smoothness_penalty(order, N_FRAMES, len(within) // N_FRAMES)
        penalty *= np.trace(within) / np.trace(penalty)
        for gamma in values:
            vectors = eigh(between, (1 - gamma) * within + gamma * penalty)[1]
            vectors = vectors[:, -pair_dim(first.name, second.name, config) :]
            vectors /= np.linalg.norm(vectors, axis=0)
            classifier = KNeighborsClassifier(min(config.k, len(tokens)), weights=weights).fit(tokens @ vectors, labels)
            correct.append(classifier.predict(held_out @ vectors) == truth)
    return np.array(correct)


def _ours(first: Phone, second: Phone, gammas: Mapping[int, Sequence[float]], config: PhonePairsConfig) -> Any:
    first, second = (train_phone(phone, config.tokens_per_class, config) for phone in (first, second))
    return score_pair(first, second, gammas, config).dev


def run(train: Tokens, dev: Tokens, n_pairs: int = 3, config: PhonePairsConfig | None = None) -> dict[str, Any]:
    """CPU seconds of both sides on a seeded sample of pairs, taken within broad classes as far as there are any."""
    config = config or PhonePairsConfig()
    phones = [
        Phone(phone.name, phone.train, phone.dev, phone.test[:0], phone.test_speakers[:0])
        for phone in prepare_phones(train, dev, dev, config)
    ]
    if len(phones) < 2:
        raise AsrkitError("The training and development tokens share fewer than two phones. Collect more tokens.")
    pairs = list(combinations(phones, 2))
    np.random.default_rng(config.seed).shuffle(pairs)
    pairs = sorted(pairs, key=lambda pair: pair_class(pair[0].name, pair[1].name) == "mixed")[:n_pairs]
    gammas = dict.fromkeys(ORDERS, GAMMA_GRIDS[config.gamma_grid])
    seconds, answers = {}, {}
    with threadpool_limits(1):
        for name, side in (("asrkit", _ours), ("plain", plain_loop)):
            side(*pairs[0], {0: GAMMA_GRIDS["coarse"]}, config)  # loads kernels and lazy imports
            start = time.process_time()
            answers[name] = np.hstack([side(*pair, gammas, config) for pair in pairs])
            seconds[name] = time.process_time() - start
    agreement = float(np.mean(answers["asrkit"] == answers["plain"]))
    return {
        "pairs": [[first.name, second.name] for first, second in pairs],
        "decisions": answers["asrkit"].size,
        "seconds": seconds,
        "speed_up": seconds["plain"] / seconds["asrkit"],
        "agreement": agreement,
        "same_answers": agreement >= LEAST_AGREEMENT,
    }


@click.command(help=__doc__)
@click.argument("train", type=click.Path(path_type=Path))
@click.argument("dev", type=click.Path(path_type=Path))
@click.option("--pairs", type=click.IntRange(1), default=3, show_default=True, help="Pairs to time.")
def main(train: Path, dev: Path, pairs: int) -> None:
    result = run(Tokens.load(train), Tokens.load(dev), pairs)
    click.echo(json.dumps(result, indent=2))
    if not result["same_answers"]:
        raise AsrkitError("The two sides disagree, so their times cannot be compared.")


if __name__ == "__main__":
    run_command(main)
