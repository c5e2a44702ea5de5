"""A flat start by deterministic annealing (Ueda and Nakano 1998), for little speech and for long recordings.

Viterbi training keeps close to its first guess, which an even split of a sentence gets wrong. Here Baum-Welch trains
one Gaussian for each phone, all with one variance, while the likelihoods' exponent slowly rises.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrkit.hmm.chain import chain_posteriors
from asrkit.jobs import Jobs
from asrkit.model.align import Alignment
from asrkit.model.shards import Clip, Shard, read_coefficients
from asrkit.tree.tree import INSIDE, LABELS_PER_PHONE, STATES

_EXPONENTS = np.geomspace(0.1, 0.5, 12)
_MAX_FRAMES = 120_000  # Twenty minutes are plenty for so small a model.
_POOLED = 2  # Frames are averaged in pairs.
_BAND = 400  # States around the last pass's path, or about half a minute.
_LOUD_LEVEL = 0.3  # On a scale from an utterance's noise to its peaks.
_SPEECH_PER_LOUD = 1.15  # Closures and weak fricatives are speech, but quiet.
_PAUSE_PROBABILITY, _PAUSE_EXIT, _MAX_EXIT = 0.15, 0.1, 0.7
_PRIOR_FRAMES, _VARIANCE_FLOOR = 5, 0.05


class _Chain(NamedTuple):
    """A clip as a state for each phone, with an optional pause at each word's edges."""

    clip: int  # in its shard
    frames: np.ndarray  # with a column of ones
    phones: np.ndarray
    moves: np.ndarray
    path: np.ndarray  # each frame's expected state


@dataclass
class _Stats:
    sums: np.ndarray  # (phones, dim + 1), with the counts last
    squares: np.ndarray  # (dim,), over all frames

    def __add__(self, other: "_Stats") -> "_Stats":
        return _Stats(self.sums + other.sums, self.squares + other.squares)


class _Pass(NamedTuple):
    chains: list[_Chain]
    stats: _Stats


def annealed_start(shards: Sequence[Shard], phones: Sequence[str], n_frames: int, jobs: Jobs) -> list[Alignment]:
    """Rough labels for some of the `n_frames` frames, whose first coefficient must be loudness."""
    passes = jobs.keep(_first_pass, shards, range(len(shards)), phones=phones, stride=-(-n_frames // _MAX_FRAMES))
    for exponent in _EXPONENTS:
        first, *others = jobs.map(_stats_of, passes)
        stats = sum(others, first)
        sums, squares = stats.sums, stats.squares
        counts, count = sums[:, -1:], max(sums[:, -1].sum(), 1)
        speech = sums[1:, :-1].sum(axis=0) / max(counts[1:].sum(), 1)
        means = (sums[:, :-1] + _PRIOR_FRAMES * speech) / (counts + _PRIOR_FRAMES)
        variance = np.maximum(squares - (counts * means**2).sum(axis=0), _VARIANCE_FLOOR * squares) / count + 1e-6
        passes = jobs.keep(_next_pass, passes, means=means, precision=exponent / variance)
    return jobs.keep(_labels, shards, passes)


def _first_pass(shard: Shard, number: int, phones: Sequence[str], stride: int) -> _Pass:
    """Quiet frames are silence, and every other phone is at first the mean of the loud ones."""
    phone_ids = {phone: index for index, phone in enumerate(phones)}
    dim = shard.clips[0].dim
    chains, stats = [], _Stats(np.zeros((len(phones), dim + 1)), np.zeros(dim))
    for index in range(number % stride, len(shard.clips), stride):
        clip = shard.clips[index]
        states = _spelled(shard, clip, phone_ids)
        n_phones, n_frames = np.count_nonzero(states), clip.n_frames // _POOLED
        if not 0 < n_phones < n_frames:
            continue
        frames = read_coefficients([clip])[: n_frames * _POOLED].reshape(n_frames, _POOLED, dim).mean(axis=1)
        frames = np.column_stack([frames - frames.mean(axis=0), np.ones(n_frames)])
        noise, peak = np.percentile(frames[:, 0], [5, 95])
        is_loud = frames[:, 0] >= noise + _LOUD_LEVEL * (peak - noise)
        stats.sums[0] += frames[~is_loud].sum(axis=0)
        stats.sums[1:] += frames[is_loud].sum(axis=0) / (len(phones) - 1)
        stats.squares += np.square(frames[:, :-1]).sum(axis=0)
        leave = np.where(states == 0, _PAUSE_EXIT, min(n_phones / (_SPEECH_PER_LOUD * is_loud.sum()), _MAX_EXIT))
        skip = leave * np.append(states[1:-1] == 0, [False, False]) * (1 - _PAUSE_PROBABILITY)
        path = np.cumsum(is_loud) / is_loud.sum() * (len(states) - 1)
        chains.append(_Chain(index, frames, states, np.array([1 - leave, leave - skip, skip]), path))
    return _Pass(chains, stats)


def _spelled(shard: Shard, clip: Clip, phone_ids: dict[str, int]) -> np.ndarray:
    """Each word's likeliest pronunciation. An unknown word is left to the pause where it stands."""
    states = [0]
    for word in filter(shard.lexicon.__contains__, clip.words):
        entry = max(shard.lexicon[word], key=lambda entry: entry.probability)
        if spoken := [phone_ids[phone] for phone in entry.phones if phone_ids[phone]]:
            states += [*spoken, 0]
    return np.array(states)


def _stats_of(done: _Pass) -> _Stats:
    return done.stats


def _next_pass(done: _Pass, means: np.ndarray, precision: np.ndarray) -> _Pass:
    chains, sums, squares = [], np.zeros_like(done.stats.sums), np.zeros_like(done.stats.squares)
    weights = np.column_stack([means * precision, -0.5 * (means**2) @ precision]).T
    for chain in done.chains:
        scores = chain.frames @ weights
        likelihoods = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
        width = min(_BAND, len(chain.phones))
        last = len(chain.phones) - width
        firsts = np.maximum.accumulate((chain.path.astype(int) - width // 2).clip(0, last))
        firsts[0], firsts[-1] = 0, last
        posteriors, path = chain_posteriors(likelihoods, chain.phones, chain.moves, firsts, width)
        if posteriors.any():
            sums += posteriors.T @ chain.frames
            squares += np.square(chain.frames[:, :-1]).sum(axis=0)
            chains.append(chain._replace(path=path))
    return _Pass(chains, _Stats(sums, squares))


def _labels(shard: Shard, done: _Pass) -> Alignment:
    """A phone's states share its frames equally."""
    labels = np.full(shard.bounds[-1], -1, np.int16)
    for chain in done.chains:
        states = np.repeat(np.maximum.accumulate(np.rint(chain.path).astype(int)), _POOLED)
        lengths = np.bincount(states)
        progress = (np.arange(len(states)) + 0.5 - (np.cumsum(lengths) - lengths)[states]) / lengths[states]
        begin = shard.bounds[chain.clip]
        first_labels = chain.phones[states] * LABELS_PER_PHONE + INSIDE * STATES
        labels[begin : begin + len(states)] = first_labels + (progress * STATES).astype(int)
    return Alignment(labels, np.zeros(len(shard.clips)))
