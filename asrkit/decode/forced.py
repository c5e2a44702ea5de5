"""Forced alignment of recordings of any length, and a score for how well each transcript fits."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.decode.confidence import Token
from asrkit.decode.pieces import Pieces
from asrkit.hmm.alignment import phone_bounds, word_spans
from asrkit.hmm.graph import Graph, expand
from asrkit.hmm.networks import NO_WORD, SILENCE_COST, PhoneNetwork
from asrkit.hmm.search import search
from asrkit.lang.lexicon import SILENCE, SPOKEN_NOISE
from asrkit.lang.spelling import TypedWord
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import REFERENCE_DIM, Alignment, align_options
from asrkit.model.shards import Shard
from asrkit.tree.tree import INSIDE, LABELS_PER_PHONE, POSITIONS

# A search that loses its place in a long transcript never finds it again. So only the number of paths is limited, and
# the right one outlives a stretch of speech that the transcript lacks.
_LONG_FRAMES, _LONG_BEAM, _LONG_MAX_ACTIVE = 4000, 30_000.0, 2000
_SHORT_BEAM, _LOOP_BEAM = 200.0, 50.0


class Forced(NamedTuple):
    """A shard's alignment. Labels are for the frames of `pieces`, and scores for the clips that were cut."""

    pieces: Shard  # adapted, if the system adapts its frames
    model: AcousticModel  # of the last pass
    alignment: Alignment
    rows: list[np.ndarray]  # for each clip, the frames that its pieces hold

    @property
    def bounds(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.rows)])


def force(shard: Shard, model: AcousticModel, adaptation: FrameAdaptation | None, cut: Sequence[Pieces]) -> Forced:
    """`cut` has each clip's pieces. Frames are normalised piece by piece, but one search runs through a whole clip."""
    pieces = Shard([clip for each in cut for clip in each.clips], {}, resident=True)
    rows, graph = [each.rows for each in cut], shard.graph(model)

    def aligned(pieces: Shard, model: AcousticModel) -> Alignment:
        parts = np.split(pieces.frames(model.pipeline), np.cumsum([len(own) for own in rows[:-1]], dtype=int))
        found = [_align_clip(graph, index, model, frames) for index, frames in enumerate(parts)]
        return Alignment._make(map(np.concatenate, zip(*found, strict=True)))

    alignment = aligned(pieces, model)
    if adaptation:
        for _ in range(adaptation.config.passes):
            pieces, model = adapt_shard(pieces, alignment, adaptation, model), adaptation.model
            alignment = aligned(pieces, model)
    return Forced(pieces, model, alignment, rows)


def _align_clip(graph: Graph, index: int, model: AcousticModel, frames: np.ndarray) -> Alignment:
    options = align_options(model, _SHORT_BEAM)
    if len(frames) > _LONG_FRAMES:
        options = align_options(model, _LONG_BEAM)._replace(max_active=_LONG_MAX_ACTIVE, retries=0)
    own = graph._replace(starts=graph.starts[index : index + 1])
    paths = search(own, model.acoustics, frames, np.array([0, len(frames)]), options)
    if paths.complete[0]:
        return Alignment(graph.label[paths.nodes], paths.scores)
    return Alignment(np.full(len(frames), -1, graph.label.dtype), np.array([-np.inf]))


def phone_loop(model: AcousticModel) -> Graph:
    """Any phones in any order."""
    phones = np.arange(len(model.phones), dtype=np.int32)
    state, ends = np.zeros_like(phones), np.array([0])
    costs = np.where(phones == 0, SILENCE_COST, 0).astype(np.float32)
    units = phones * POSITIONS + INSIDE
    return expand(PhoneNetwork(state, state, units, state + NO_WORD, costs, phones == 0, ends, ends), model.tree)


def fit_scores(forced: Forced, loop: Graph) -> np.ndarray:
    """For each clip, its transcript's log-likelihood less that of the best phones, per frame of speech.

    The difference cancels what the voice and the microphone do to a likelihood. It is stated for 39 dimensions.
    """
    model, bounds = forced.model, forced.bounds
    frames = forced.pieces.frames(model.pipeline)
    free = search(loop, model.acoustics, frames, bounds, align_options(model, _LOOP_BEAM))
    is_speech = np.maximum(loop.label[free.nodes], forced.alignment.labels) >= LABELS_PER_PHONE
    speech_frames = np.diff(np.concatenate([[0], np.cumsum(is_speech)])[bounds]).clip(1)
    return (forced.alignment.scores - free.scores) / speech_frames * REFERENCE_DIM / model.scored_dim


def aligned_tokens(
    labels: np.ndarray, words: Sequence[TypedWord], phones: Sequence[str]
) -> tuple[list[Token], list[Token]]:
    """One utterance's words and phones as the user writes them, without silence."""
    edges = phone_bounds(labels, np.array([0, len(labels)])).tolist()
    spoken = [Token(phones[labels[begin] // LABELS_PER_PHONE], begin, end) for begin, end in pairwise(edges)]
    word_tokens, phone_tokens = [], []
    for word, (begin, end) in zip(words, word_spans(labels), strict=True):
        own = spoken[bisect_left(edges, begin) : bisect_left(edges, end)]
        if word.is_noise and not word.pronunciations:
            own = [Token(SPOKEN_NOISE, begin, end)]
        found = tuple(token.text for token in own)
        symbols = next((entry.symbols for entry in word.pronunciations if entry.phones == found), None) or found
        audible = [token._replace(text=s) for token, s in zip(own, symbols, strict=True) if token.text != SILENCE]
        if audible:
            word_tokens.append(Token(word.text, begin, end))
            phone_tokens += audible
    return word_tokens, phone_tokens
