"""Boosted maximum mutual information training (Povey et al. 2008), on word lattices that are made once."""

from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, structs

from asrkit.config import Config
from asrkit.decode.decoder import DecodeConfig, Decoder
from asrkit.gmm.stats import Assignment, GmmStats, accumulate
from asrkit.gmm.update import estimate_gmm_ebw
from asrkit.hmm.alignment import phone_bounds
from asrkit.hmm.lattice import WordLattice, in_series
from asrkit.io.files import load_arrays, save_arrays
from asrkit.model.acoustic import FORMAT_VERSION, AcousticModel
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard
from asrkit.tree.tree import BEGIN, LABELS_PER_PHONE, POSITIONS, SINGLE, STATES

_PIECE_FRAMES = 2000  # A longer utterance is searched in pieces, as a trellis grows with its length.
_KEPT_SLACK = 9.0  # In nats of boosted and scaled score. Arcs further below the best path never gain a posterior.
_LEAST_POSTERIOR, _LEAST_WEIGHT = 1e-3, 0.01


class MmiConfig(Config, frozen=True):
    """Boosted MMI."""

    passes: Annotated[int, Meta(ge=0, description="Updates. None are made if they hurt development speakers.")] = 3
    boost: Annotated[float, Meta(ge=0, description="The margin asked for each frame with a wrong phone.")] = 0.2
    acoustic_scale: Annotated[float, Meta(gt=0, description="Flattens path posteriors; for 39 dimensions.")] = 0.07
    damping: Annotated[float, Meta(gt=0, description="Povey's E: larger means smaller steps.")] = 2.0
    prior_frames: Annotated[float, Meta(ge=0, description="I-smoothing toward the previous model, in frames.")] = 50
    beam: Annotated[float, Meta(gt=0, description="Of the search that makes denominator lattices.")] = 160
    max_active: Annotated[int, Meta(ge=10, description="About the most tokens in a frame of that search.")] = 500

    def scale(self, model: AcousticModel) -> float:
        return self.acoustic_scale / model.score_scale


class MmiLattices(NamedTuple):
    """What a shard's frames should be, and what they might be taken for."""

    numerator: np.ndarray  # each frame's pdf in the transcript's alignment, or -1 if it is left out
    denominator: WordLattice  # Its scores include the boost, and lack the emissions.

    def save(self, path: Path) -> None:
        save_arrays(path, FORMAT_VERSION, {"numerator": self.numerator, **self.denominator._asdict()})

    @classmethod
    def load(cls, path: Path) -> "MmiLattices":
        arrays = load_arrays(path, FORMAT_VERSION)
        return cls(arrays["numerator"], WordLattice(arrays["arcs"], arrays["runs"]))


@dataclass
class MmiStats:
    """Statistics of the frames that a pdf should gain, and of those that it should lose."""

    numerator: GmmStats
    denominator: GmmStats

    def __add__(self, other: "MmiStats") -> "MmiStats":
        return MmiStats(self.numerator + other.numerator, self.denominator + other.denominator)


def make_lattices(
    shard: Shard, model: AcousticModel, decoder: Decoder, decode: DecodeConfig, config: MmiConfig
) -> MmiLattices:
    """Align the transcripts, and search the same frames under the decoder's grammar."""
    frames, alignment = shard.frames(model.pipeline), align_shard(shard, model)
    numerator, bounds = alignment.pdfs(shard, model.tree), _pieces(alignment.labels, shard.bounds)
    search = structs.replace(decode, beam=config.beam, lattice_beam=config.beam, max_active=config.max_active)
    found: list[WordLattice] = []
    complete, scale = decoder.search(model, frames, bounds, search, found).complete, config.scale(model)
    lattices, first_frames = [], []
    for lattice, is_complete, (begin, end) in zip(found, complete, pairwise(bounds), strict=True):
        if not is_complete or numerator[begin] < 0:
            numerator[begin:end] = -1
            continue
        right = _right_frames(lattice, alignment.labels[begin:end] // LABELS_PER_PHONE)
        lattice.arcs["score"] -= config.boost / scale * right
        scores = scale * lattice.arcs["score"].astype(np.float64)
        lattices.append(lattice.keeping(lattice.through(scores, summing=False) > -_KEPT_SLACK))
        first_frames.append(begin)
    denominator = in_series(lattices, first_frames)
    denominator.arcs["score"] -= denominator.emissions(model.acoustics, frames)
    return MmiLattices(numerator, denominator)


def _pieces(labels: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The bounds of the utterances, and cuts within long ones where a word begins."""
    starts = phone_bounds(labels, bounds)[:-1]
    words = starts[(labels[starts] >= 0) & np.isin(labels[starts] // STATES % POSITIONS, (BEGIN, SINGLE))]
    cuts = [np.unique(bounds)]
    for begin, end in pairwise(bounds):
        inner = words[np.searchsorted(words, begin + 1) : np.searchsorted(words, end)]
        if len(inner):
            wanted = np.linspace(begin, end, (end - begin) // _PIECE_FRAMES + 2)[1:-1]
            cuts.append(inner[np.searchsorted(inner[:-1], wanted)])
    return np.unique(np.concatenate(cuts))


def _right_frames(lattice: WordLattice, phones: np.ndarray) -> np.ndarray:
    """How many of each arc's frames have the phone of the transcript's alignment."""
    arcs, runs = lattice.arcs, lattice.runs_of(lattice.arcs)
    owner, own = np.repeat(np.arange(len(arcs)), arcs["n_runs"]), runs["label"] // LABELS_PER_PHONE
    ends = np.cumsum(runs["length"], dtype=np.int64) - (np.cumsum(arcs["end"] - arcs["begin"]) - arcs["end"])[owner]
    so_far = np.cumsum(np.append(-1, phones)[:, None] == np.arange(own.max() + 1), axis=0)
    return np.bincount(owner, so_far[ends, own] - so_far[ends - runs["length"], own], len(arcs))


def accumulate_mmi(shard: Shard, lattices: MmiLattices, model: AcousticModel, config: MmiConfig) -> MmiStats:
    """What the transcript's path and all paths have in common, frame by frame, cancels before it is counted."""
    from scipy.sparse import coo_array  # Slow to import, and recognition does without it.

    frames, n_pdfs, (numerator, lattice) = shard.frames(model.pipeline), model.tree.n_pdfs, lattices
    scores = config.scale(model) * (lattice.arcs["score"] + lattice.emissions(model.acoustics, frames))
    posteriors = np.exp(lattice.through(scores, summing=True))
    arcs, posteriors = lattice.arcs[posteriors > _LEAST_POSTERIOR], posteriors[posteriors > _LEAST_POSTERIOR]
    runs, lengths, aligned = lattice.runs_of(arcs), arcs["end"] - arcs["begin"], np.flatnonzero(numerator >= 0)
    rows = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - arcs["end"], lengths)
    rows, pdfs = np.append(rows, aligned), np.append(np.repeat(runs["pdf"], runs["length"]), numerator[aligned])
    weights = np.append(-np.repeat(posteriors, lengths), np.ones(len(aligned)))
    net = coo_array((weights, (rows, pdfs)), (len(frames), n_pdfs)).tocsr().tocoo()
    sides = (net.data > _LEAST_WEIGHT, net.data < -_LEAST_WEIGHT)
    assignments = (Assignment.of(net.col[side], n_pdfs, net.row[side], np.abs(net.data[side])) for side in sides)
    return MmiStats(*(accumulate(model.gmm, frames, each) for each in assignments))


def estimate_mmi(model: AcousticModel, stats: MmiStats, config: MmiConfig) -> AcousticModel:
    """One extended Baum-Welch update. No variance falls below the least that its dimension has now."""
    floor = model.gmm.variances.min(axis=0)
    gmm = estimate_gmm_ebw(model.gmm, stats.numerator, stats.denominator, floor, config.damping, config.prior_frames)
    return replace(model, gmm=gmm)
