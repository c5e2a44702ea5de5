"""Tell two phones apart: smoothed LDE, then the weighted k-nearest-neighbour vote of the paper's section 3.3."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.phone_pairs.broad_classes import pair_kind
from asrkit.phone_pairs.config import PhonePairsConfig
from asrkit.phone_pairs.tokens import N_FRAMES, Tokens
from asrkit.transforms.lde import graph_scatter, projections, standardisation, within_scatter
from asrkit.transforms.neighbours import nearest

MAX_PHONES = 256


@dataclass(frozen=True, eq=False)
class Phone:
    """What all of a phone's pairs share: standardised tokens, in random order, and its part of S_w."""

    name: str
    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray
    test_speakers: np.ndarray  # an index for each test token
    within: np.ndarray = field(default_factory=lambda: np.empty(0))


class Scores(NamedTuple):
    """Whether each held-out token was classified correctly, as (projections, tokens), the first phone's first."""

    dev: np.ndarray
    test: np.ndarray


def _capped(rows: np.ndarray, cap: int) -> np.ndarray:
    return rows[:cap] if cap else rows


def prepare_phones(train: Tokens, dev: Tokens, test: Tokens, config: PhonePairsConfig) -> list[Phone]:
    """Sample and standardise the phones that have two training tokens, a development token and a test token.

    They hold up to `config.training_cap` training tokens, and no scatter until `train_phone` is applied.
    """
    trained, counts = np.unique(train.phones, return_counts=True)
    names = sorted(set(trained[counts >= 2].tolist()) & set(dev.phones.tolist()) & set(test.phones.tolist()))
    if not names:
        return []
    if len(names) > MAX_PHONES:
        raise AsrkitError(f"The study takes at most {MAX_PHONES} phones, not {len(names)}. Merge variants of a phone.")
    widths = [tokens.blocks.shape[1] for tokens in (train, dev, test)]
    if len(set(widths)) > 1:
        raise AsrkitError(f"Training, development and test tokens have {widths} dimensions. Use one front end.")
    if (dim := max(config.consonant_dim, config.vowel_dim)) > widths[0]:
        raise AsrkitError(f"Tokens of {widths[0]} dimensions cannot give {dim}. Lower consonant_dim and vowel_dim.")

    def sample(tokens: Tokens, cap: int) -> list[np.ndarray]:
        random = np.random.default_rng(config.seed)
        return [_capped(random.permutation(np.flatnonzero(tokens.phones == name)), cap) for name in names]

    train_rows = sample(train, config.training_cap)
    mean, deviation = standardisation(train.blocks, [_capped(rows, config.tokens_per_class) for rows in train_rows])

    def standardised(tokens: Tokens, rows: np.ndarray) -> np.ndarray:
        return ((tokens.blocks[rows] - mean) / deviation).astype(np.float32)

    speakers = np.unique(test.speakers, return_inverse=True)[1]
    dev_rows, test_rows = (sample(tokens, config.test_tokens_per_class) for tokens in (dev, test))
    return [
        Phone(name, standardised(train, rows), standardised(dev, tuning), standardised(test, tested), speakers[tested])
        for name, rows, tuning, tested in zip(names, train_rows, dev_rows, test_rows, strict=True)
    ]


def train_phone(phone: Phone, count: int, config: PhonePairsConfig) -> Phone:
    """The phone cut down to `count` training tokens (0 for all), with their within-class scatter."""
    tokens = _capped(phone.train, count)
    return replace(phone, train=tokens, within=within_scatter(tokens, config.within_neighbours))


def vote(queries: np.ndarray, references: np.ndarray, is_second: np.ndarray, k: int, tau: float) -> np.ndarray:
    """Whether the second phone wins each query's vote. A tie goes to the first."""
    indices, distances = nearest(queries, references, min(k, len(references)))
    # Taking off the smallest distance changes no vote, and keeps the weights of a far query from all being zero.
    weights = np.exp((distances[:, :1] - distances) / tau)
    return np.einsum("ij,ij->i", weights, np.where(is_second, 1.0, -1.0)[indices]) > 0


def pair_dim(first: str, second: str, config: PhonePairsConfig) -> int:
    """The number of dimensions that a pair is classified in."""
    return config.vowel_dim if pair_kind(first, second) == "vowels" else config.consonant_dim


def score_pair(first: Phone, second: Phone, gammas: Mapping[int, Sequence[float]], config: PhonePairsConfig) -> Scores:
    """Classify the pair's held-out tokens with each order's gammas in turn. The graphs are built once."""
    groups = [first.train, second.train, first.dev, second.dev, first.test, second.test]
    tokens = np.concatenate(groups)
    is_second = np.repeat([False, True] * 3, [len(group) for group in groups])
    n_train, n_dev = len(first.train) + len(second.train), len(first.dev) + len(second.dev)

    forward = nearest(first.train, second.train, config.between_neighbours)[0]
    backward = nearest(second.train, first.train, config.between_neighbours)[0]
    forward[forward >= 0] += len(first.train)
    between = graph_scatter(tokens[:n_train], np.concatenate([forward, backward]))
    within = first.within + second.within

    correct = []
    for order, values in gammas.items():
        for matrix in projections(within, between, pair_dim(first.name, second.name, config), order, values, N_FRAMES):
            points = tokens @ matrix.T.astype(np.float32)
            votes = vote(points[n_train:], points[:n_train], is_second[:n_train], config.k, config.tau)
            correct.append(votes == is_second[n_train:])
    return Scores(*np.hsplit(np.array(correct), [n_dev]))
