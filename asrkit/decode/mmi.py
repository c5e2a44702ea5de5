"""Boosted maximum mutual information training (Povey et al. 2008), with denominator lattices from a fresh search."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta, structs

from asrkit.config import Config
from asrkit.decode.decoder import DecodeConfig, Decoder
from asrkit.gmm.stats import Assignment, GmmStats, accumulate
from asrkit.gmm.update import estimate_gmm_ebw
from asrkit.hmm.lattice import posteriors
from asrkit.hmm.search import search
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import REFERENCE_DIM
from asrkit.model.shards import Shard
from asrkit.tree.tree import LABELS_PER_PHONE


class MmiConfig(Config, frozen=True):
    """Boosted MMI."""

    passes: Annotated[int, Meta(ge=0, description="The most updates; development speakers choose how many.")] = 4
    boost: Annotated[float, Meta(ge=0, description="The margin asked for each frame with a wrong phone.")] = 0.2
    acoustic_scale: Annotated[float, Meta(gt=0, description="Flattens path posteriors; for 39 dimensions.")] = 0.07
    damping: Annotated[float, Meta(gt=0, description="Povey's E: larger means smaller steps.")] = 2.0
    prior_frames: Annotated[float, Meta(ge=0, description="I-smoothing toward the previous model, in frames.")] = 50
    beam: Annotated[float, Meta(gt=0, description="Of the search that makes denominator lattices.")] = 120


@dataclass
class MmiStats:
    """Statistics of the frames that a pdf should gain, and of those that it should lose."""

    numerator: GmmStats
    denominator: GmmStats

    def __add__(self, other: "MmiStats") -> "MmiStats":
        return MmiStats(self.numerator + other.numerator, self.denominator + other.denominator)


def accumulate_mmi(
    shard: Shard,
    model: AcousticModel,
    decoder: Decoder,
    decode: DecodeConfig,
    config: MmiConfig,
    clips: slice = slice(None),
) -> MmiStats:
    """What the transcript's paths and all paths have in common, frame by frame, cancels before it is counted."""
    frames, transcripts, n_pdfs = shard.frames(model.pipeline), shard.graph(model), model.tree.n_pdfs
    options = structs.replace(decode, beam=config.beam).options(model)
    scale = config.acoustic_scale * REFERENCE_DIM / model.scored_dim
    keys, weights = [np.zeros(0, np.int64)], [np.zeros(0)]
    for index, (begin, end) in list(enumerate(pairwise(shard.bounds)))[clips]:
        own, bounds = transcripts._replace(starts=transcripts.starts[index : index + 1]), np.array([0, end - begin])
        numerator = search(own, model.acoustics, frames[begin:end], bounds, options, keep_lattice=True)
        denominator = search(
            decoder.graph, model.acoustics, frames[begin:end], bounds, options, decoder.automaton, True
        )
        if not (numerator.complete[0] and denominator.complete[0] and numerator.lattice and denominator.lattice):
            continue
        phones = own.label[numerator.nodes] // LABELS_PER_PHONE
        for sign, graph, lattice in ((1, own, numerator.lattice), (-1, decoder.graph, denominator.lattice)):
            links = posteriors(lattice, graph, scale, phones, config.boost)
            keys.append((begin + links.frame.astype(np.int64)) * n_pdfs + graph.pdf[links.node])
            weights.append(sign * links.posterior)
    distinct, which = np.unique(np.concatenate(keys), return_inverse=True)
    net = np.bincount(which, np.concatenate(weights))
    rows, pdfs = np.divmod(distinct, n_pdfs)
    sides = (Assignment.of(pdfs[side], n_pdfs, rows[side], np.abs(net[side])) for side in (net > 0.01, net < -0.01))
    return MmiStats(*(accumulate(model.gmm, frames, side) for side in sides))


def estimate_mmi(model: AcousticModel, stats: MmiStats, config: MmiConfig) -> AcousticModel:
    """One extended Baum-Welch update. No variance falls below the least that its dimension has now."""
    floor = model.gmm.variances.min(axis=0)
    gmm = estimate_gmm_ebw(model.gmm, stats.numerator, stats.denominator, floor, config.damping, config.prior_frames)
    return replace(model, gmm=gmm)
