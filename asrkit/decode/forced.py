"""Forced alignment of recordings of any length, which may hold speech that their transcripts lack."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.decode.filler import EDGE_COST, acoustics_with_filler, free_phones, graph_with_filler, phone_loop
from asrkit.decode.pieces import Pieces
from asrkit.hmm.acoustics import frame_scores
from asrkit.hmm.graph import Graph
from asrkit.hmm.networks import transcript_network
from asrkit.hmm.search import search
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment, align_options
from asrkit.model.shards import Shard
from asrkit.tree.tree import LABELS_PER_PHONE

# The filler's costs for a frame of speech, in the order tried. The last rules it out. In such a frame, free phones beat
# the right words by about 1, or by 4 if the model suits the speech badly, and beat wrong words by 7 to 12.
_FILLER_COSTS = (2.5, 4.0, 6.0, 9.0, 1e6)
_MARGIN = 1.5  # The filler must cost this much more than the words lose, or it would take their frames.
_UNKNOWN_PHONE_COST = 4.0  # Less than in training, for the same reason.
# A search that loses its place in a long transcript never finds it again, so the beam is wide: the filler's cost for
# a third of the clip's frames, within these limits.
_BEAM_FRAMES = (160, 800)
_MAX_BEAM, _MAX_ACTIVE = 30_000.0, 2000


class ClipAlignment(NamedTuple):
    """One clip, frame by frame."""

    labels: np.ndarray  # -1 under the filler, and throughout if there is no path
    fits: np.ndarray  # the log-likelihood less that of the free phones, stated for 39 dimensions; 0 under the filler
    is_speech: np.ndarray  # by either path
    score: float  # the mean fit of transcribed speech, less the cost of the filler's edges; -inf if there is no path

    @property
    def failed(self) -> bool:
        return self.score == -np.inf


class Forced(NamedTuple):
    """A shard's alignment, for the frames of `pieces`."""

    pieces: Shard  # adapted, if the system adapts its frames
    model: AcousticModel  # of the last pass
    clips: list[ClipAlignment]

    @property
    def alignment(self) -> Alignment:
        """Statistics that are gathered by it leave out untranscribed speech."""
        labels = np.concatenate([clip.labels for clip in self.clips])
        return Alignment(labels, np.array([clip.score for clip in self.clips]))


def force(shard: Shard, model: AcousticModel, adaptation: FrameAdaptation | None, cut: Sequence[Pieces]) -> Forced:
    """`cut` has each clip's pieces. Frames are normalised piece by piece, but one search runs through a whole clip."""
    network = transcript_network([clip.words for clip in shard.clips], shard.lexicon, model.phones, _UNKNOWN_PHONE_COST)
    graph, loop = graph_with_filler(network, model), phone_loop(model)
    graphs = [graph._replace(starts=starts[None]) for starts in graph.starts]
    cuts = np.cumsum([len(each.rows) for each in cut[:-1]], dtype=int)

    def aligned(pieces: Shard, model: AcousticModel) -> Forced:
        parts = zip(np.split(pieces.frames(model.pipeline), cuts), graphs, strict=True)
        return Forced(pieces, model, [_align_clip(frames, model, own, loop) for frames, own in parts])

    forced = aligned(Shard([clip for each in cut for clip in each.clips], {}, resident=True), model)
    if adaptation:
        for _ in range(adaptation.passes):
            forced = aligned(adapt_shard(forced.pieces, forced.alignment, adaptation, forced.model), adaptation.model)
    return forced


def _align_clip(frames: np.ndarray, model: AcousticModel, graph: Graph, loop: Graph) -> ClipAlignment:
    """With the cheapest filler that does not compete with the transcript's own words."""
    free, bounds = free_phones(frames, model, loop), np.array([0, len(frames)])
    found = ClipAlignment(np.full(len(frames), -1, graph.label.dtype), np.zeros(len(frames)), free.is_speech, -np.inf)
    loss, beam_frames = 0.0, float(np.clip(len(frames) / 3, *_BEAM_FRAMES))
    for cost in _FILLER_COSTS:
        if cost < loss + _MARGIN:
            continue
        options = align_options(model, min(beam_frames * cost, _MAX_BEAM))._replace(max_active=_MAX_ACTIVE, retries=0)
        paths = search(graph, acoustics_with_filler(model, free, cost), frames, bounds, options)
        if not paths.complete[0]:
            continue
        is_filler = graph.pdf[paths.nodes] >= model.tree.n_pdfs
        labels, pdfs = np.where(is_filler, -1, graph.label[paths.nodes]), np.where(is_filler, 0, graph.pdf[paths.nodes])
        fits = (frame_scores(model.acoustics, frames, pdfs) - free.scores) / model.score_scale
        fits[is_filler] = 0
        is_speech = free.is_speech | (labels >= LABELS_PER_PHONE)
        n_transcribed = max(int(np.sum(is_speech & ~is_filler)), 1)
        loss = -float(fits.sum()) / n_transcribed
        n_edges = np.count_nonzero(np.diff(is_filler, prepend=False, append=False))
        found = ClipAlignment(labels, fits, is_speech, float(-loss - EDGE_COST * n_edges / n_transcribed))
        if not n_edges or cost >= loss + _MARGIN:
            break
    return found
