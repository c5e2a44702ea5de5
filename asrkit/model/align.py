"""Forced alignment of a shard to its transcripts."""

from typing import NamedTuple

import numpy as np

from asrkit.features.pipeline import remove_means
from asrkit.gmm.stats import Assignment
from asrkit.hmm.alignment import aligned_pdfs, even_alignment
from asrkit.hmm.search import SearchOptions, search
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Shard, read_coefficients
from asrkit.tree.tree import LABELS_PER_PHONE, Tree

_GRAPH_WEIGHT = 5.0  # Of the costs of silence and of pronunciations.
_MAX_ACTIVE = 3000
_EDGE_FRAMES = 8


class Alignment(NamedTuple):
    """A label for each frame of a shard, and a log-likelihood for each clip. A failed clip has -1 and -inf."""

    labels: np.ndarray
    scores: np.ndarray

    def pdfs(self, shard: Shard, tree: Tree, *, silence: bool = True) -> np.ndarray:
        """Each frame's pdf, or -1."""
        pdfs = aligned_pdfs(self.labels, shard.bounds, tree)
        return pdfs if silence else np.where(self.labels < LABELS_PER_PHONE, -1, pdfs)

    def assignment(self, shard: Shard, tree: Tree, *, silence: bool = True) -> Assignment:
        return Assignment.of(self.pdfs(shard, tree, silence=silence), tree.n_pdfs)


def align_options(model: AcousticModel, beam: float) -> SearchOptions:
    scale = model.score_scale
    return SearchOptions(beam * scale, _MAX_ACTIVE, _GRAPH_WEIGHT * scale, 0.0, retries=3)


def align_shard(shard: Shard, model: AcousticModel, beam: float = 150.0) -> Alignment:
    """A clip that does not reach its transcript's end is tried again with wider beams."""
    graph, options = shard.graph(model), align_options(model, beam)
    paths = search(graph, model.acoustics, shard.frames(model.pipeline), shard.bounds, options)
    labels = graph.label[paths.nodes]
    labels[np.repeat(~paths.complete, np.diff(shard.bounds))] = -1
    return Alignment(labels, np.where(paths.complete, paths.scores, -np.inf))


def flat_start(shard: Shard, model: AcousticModel, has_loudness: bool) -> Alignment:
    """An alignment from transcripts alone. With `has_loudness`, the first coefficient tells speech from silence."""
    transcripts, coefficients = [clip.words for clip in shard.clips], read_coefficients(shard.clips)
    loudness = coefficients[:, 0] if has_loudness else _unlikeness_to_edges(coefficients, shard.bounds)
    labels = even_alignment(transcripts, shard.bounds, loudness, shard.lexicon, model.phones)
    return Alignment(labels, np.zeros(len(transcripts)))


def _unlikeness_to_edges(coefficients: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """A stand-in for loudness in any features: the way from the utterances' edges, mostly silent, to their mean."""
    centred, lengths = remove_means(coefficients, bounds), np.diff(bounds)
    place = np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)
    is_edge = np.minimum(place, np.repeat(lengths, lengths) - 1 - place) < _EDGE_FRAMES
    return centred @ (-centred[is_edge].sum(axis=0) / (np.square(centred).sum(axis=0) + 1e-10))
