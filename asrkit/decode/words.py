"""Recognising one utterance's words, with their frames, their confidences and its lattice as they are wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrkit.decode.confidence import Competitor, Token, confidences
from asrkit.decode.decoder import DecodeConfig, Decoder
from asrkit.decode.lattice_paths import best_path, least_risk_path, words_on
from asrkit.decode.rescoring import Rescorer
from asrkit.hmm.alignment import word_spans
from asrkit.hmm.lattice import WordLattice
from asrkit.hmm.networks import PHRASE_JOINER
from asrkit.model.acoustic import AcousticModel


@dataclass(frozen=True)
class Extras:
    """What is wanted beyond the words of the best path. Each of these takes a lattice."""

    confidences: bool = False
    rescorer: Rescorer | None = None
    mbr: bool = False
    nbest: int = 0
    lattices: bool = False


class Heard(NamedTuple):
    tokens: list[Token]
    lattice: WordLattice | None


def decode_words(
    frames: np.ndarray,
    model: AcousticModel,
    decoder: Decoder,
    config: DecodeConfig,
    extras: Extras = Extras(),
    competitor: Competitor | None = None,
) -> Heard:
    """Confidences need a competitor. The words of a phrase share one."""
    bounds, words = np.array([0, len(frames)]), decoder.grammar.ngram.words
    if extras == Extras():
        (said,), alignment = decoder.read(decoder.search(model, frames, bounds, config), bounds)
        return Heard(_tokens(list(said), alignment.labels, [None] * len(said)), None)

    found: list[WordLattice] = []
    (is_complete,) = decoder.search(model, frames, bounds, config, found).complete
    lattice = extras.rescorer.rescore(found[0], config.options(model)) if extras.rescorer else found[0]
    if not len(lattice.arcs):
        return Heard([], None)
    scale = config.posterior_scale(model)
    path = least_risk_path(lattice, scale) if extras.mbr else best_path(lattice, lattice.arcs["score"])
    runs, phrases = lattice.runs_of(path), words_on(path, words)
    sureness: Sequence[float | None] = [None] * len(phrases)
    if competitor:
        sureness = confidences(frames, model, competitor, lattice, path) if is_complete else [0.0] * len(phrases)
    tokens = _tokens(phrases, np.repeat(runs["label"], runs["length"]), sureness)
    return Heard(tokens, lattice if extras.nbest or extras.lattices else None)


def _tokens(phrases: list[str], labels: np.ndarray, sureness: Sequence[float | None]) -> list[Token]:
    spans = iter(word_spans(labels) if phrases else ())
    return [
        Token(word, *next(spans), confidence)
        for phrase, confidence in zip(phrases, sureness, strict=True)
        for word in phrase.split(PHRASE_JOINER)
    ]
