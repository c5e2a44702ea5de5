"""The one training loop. Systems differ only in their pipeline, their tree and the alignment that they start from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.gmm.stats import Assignment, GmmStats, accumulate
from asrkit.gmm.update import estimate_gmm, estimate_in_families, split_gaussians
from asrkit.hmm.alignment import state_starts
from asrkit.jobs import Jobs
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment, align_shard, flat_start
from asrkit.model.annealed_start import annealed_start
from asrkit.model.shards import Shard
from asrkit.progress import progress
from asrkit.tree.tree import STATES

_WHOLE_PASSES = 3
_LEAST_PASS_FRAMES, _LEAST_PASS_SHARDS, _PASS_FRAMES_PER_GAUSSIAN = 50_000, 4, 40


class TrainConfig(Config, frozen=True):
    """Viterbi training. A pass aligns the data, then updates the mixtures a few times."""

    mixtures: Annotated[int, Meta(ge=1, le=256, description="Gaussians a state.")] = 16
    silence_mixtures: Annotated[int, Meta(ge=0, le=256, description="Gaussians a state of silence, if more.")] = 48
    frames_per_gaussian: Annotated[
        float, Meta(ge=1, description="A state with less data than this for each Gaussian gets fewer.")
    ] = 10
    anneal: Annotated[bool, Meta(description="Flat start by annealed Baum-Welch, not an even split.")] = False
    flat_passes: Annotated[int, Meta(ge=0, description="Passes with one Gaussian a state, after a flat start.")] = 3
    passes: Annotated[int, Meta(ge=1, description="Passes after those. Mixtures grow in the first two thirds.")] = 24
    updates: Annotated[int, Meta(ge=1, description="EM updates in each of those passes.")] = 2
    beam: Annotated[float, Meta(gt=0, description="Alignment beam, in log-likelihood at 39 dimensions.")] = 90
    variance_floor: Annotated[float, Meta(ge=0, le=1, description="As a share of all frames' variance.")] = 0.05
    variance_prior: Annotated[
        float, Meta(ge=0, description="Prior count, in frames, that smooths a variance toward its state's mean one.")
    ] = 20
    family_size: Annotated[
        float, Meta(ge=1, description="Tied states in a family, on average. Their mixtures are trained together.")
    ] = 1
    family_prior: Annotated[
        float, Meta(gt=0, description="Prior count, in frames, that draws a Gaussian toward its family's.")
    ] = 60


@dataclass
class TrainStats:
    """What one pass over aligned frames yields."""

    gmm: GmmStats
    visits: np.ndarray  # (pdfs,) how often each was entered

    def __add__(self, other: "TrainStats") -> "TrainStats":
        return TrainStats(self.gmm + other.gmm, self.visits + other.visits)


class Training(NamedTuple):
    """A model, and the log-likelihood per frame in each pass so far. From these alone training can resume."""

    model: AcousticModel
    curve: tuple[float, ...] = ()


class _Assigned(NamedTuple):
    assignment: Assignment
    visits: np.ndarray


def _assign(shard: Shard, alignment: Alignment | None, model: AcousticModel, beam: float) -> _Assigned:
    alignment = alignment or align_shard(shard, model, beam)
    pdfs, n_pdfs = alignment.pdfs(shard, model.tree), model.tree.n_pdfs
    visits = np.bincount(pdfs[state_starts(alignment.labels, shard.bounds)] + 1, minlength=n_pdfs + 1)[1:]
    return _Assigned(Assignment.of(pdfs, n_pdfs), visits)


def _accumulate(shard: Shard, assigned: _Assigned, model: AcousticModel) -> TrainStats:
    return TrainStats(accumulate(model.gmm, shard.frames(model.pipeline), assigned.assignment), assigned.visits)


def _mixture_sizes(frames: np.ndarray, families: np.ndarray, config: TrainConfig, grown: float) -> np.ndarray:
    """Each pdf's Gaussians when a share `grown` of the growth is done."""
    frames = np.bincount(families, frames)[families]
    most = np.full(len(frames), config.mixtures)
    most[:STATES] = max(config.mixtures, config.silence_mixtures)
    final = np.clip(frames // config.frames_per_gaussian, 1, most)
    return np.rint(final ** min(grown, 1)).astype(int)


def _stride(n_frames: int, n_shards: int, n_gaussians: int) -> int:
    """Into how many parts an early pass may cut the shards, to learn from one part alone."""
    needed = max(_LEAST_PASS_FRAMES, _PASS_FRAMES_PER_GAUSSIAN * n_gaussians)
    return max(1, min(n_frames // needed, n_shards // _LEAST_PASS_SHARDS))


def _n_frames(shard: Shard) -> int:
    return int(shard.bounds[-1])


def train(
    start: Training,
    shards: Sequence[Shard],
    alignments: Sequence[Alignment] | None,
    config: TrainConfig,
    jobs: Jobs,
    seed: int = 0,
    on_pass: Callable[[Training], None] = lambda training: None,
    has_loudness: bool = True,
) -> Training:
    """Train from `alignments` by any earlier model, or without them from a flat start, to which `has_loudness` goes.

    The passes between the first and the last three take turns on parts of the speech, if there is enough: many
    cheap passes give a better model than a few whole ones.
    """
    model, curve = start
    n_flat = config.flat_passes if alignments is None else 0
    n_passes, n_frames = n_flat + config.passes, jobs.total(_n_frames, shards)
    families = model.tree.families(round(model.tree.n_pdfs / config.family_size))
    growing = max(1, round(2 / 3 * config.passes * config.updates))
    for index in progress(range(len(curve), n_passes), "training"):
        stride = _stride(n_frames, len(shards), model.gmm.n_gaussians) if 0 < index < n_passes - _WHOLE_PASSES else 1
        some = shards[index % stride :: stride]
        given: Sequence[Alignment | None] = [None] * len(some)
        if index == 0:
            if alignments is None and config.anneal and has_loudness:
                alignments = annealed_start(shards, model.phones, n_frames, jobs)
            given = alignments or jobs.keep(flat_start, shards, model=model, has_loudness=has_loudness)
        for update in range(1 if index < n_flat else config.updates):
            scorer = replace(model, gmm=model.gmm.in_single_precision())
            if update == 0:
                assigned = jobs.keep(partial(_assign, beam=config.beam), some, given, model=scorer)
            stats = jobs.total(_accumulate, some, assigned, model=scorer)
            frames = model.gmm.sum_by_pdf(stats.gmm.counts)
            if not frames.any() or not np.isfinite(stats.gmm.moments).all():
                raise AsrkitError(
                    "No utterance could be aligned to its transcript. Check that the lexicon covers the transcripts, "
                    "and that the audio is long enough for them."
                )
            smoothing = config.variance_floor, config.variance_prior
            if config.family_size > 1:
                gmm = estimate_in_families(model.gmm, stats.gmm, families, *smoothing, config.family_prior)
            else:
                gmm = estimate_gmm(model.gmm, stats.gmm, *smoothing, is_whole=stride == 1)
            if index >= n_flat and (index + 1, update + 1) != (n_passes, config.updates):
                grown = ((index - n_flat) * config.updates + update + 1) / growing
                rng = np.random.default_rng([seed, index, update])
                gmm = split_gaussians(gmm, _mixture_sizes(frames, families, config, grown), rng, families)
            self_loop = np.clip((frames - stats.visits + 3) / (frames + 4), 0.05, 0.99)
            model = replace(model, gmm=gmm, self_loop=self_loop)
        del assigned, given  # With many hours these are large, and the next pass would hold two of each.
        curve += (float(stats.gmm.log_likelihood / frames.sum()),)
        on_pass(Training(model, curve))
    return Training(model, curve)
