"""Recognition with each word's frames and its posterior probability."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asrkit.decode.decoder import DecodeConfig, Decoder
from asrkit.hmm.alignment import word_spans
from asrkit.hmm.lattice import posteriors
from asrkit.hmm.networks import PHRASE_JOINER
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import REFERENCE_DIM

_ACOUSTIC_SCALE = 0.1  # Frames are far from independent, so unscaled scores would make every word look certain.


class Token(NamedTuple):
    """A word or a phone, with its first frame and the frame after its last."""

    text: str
    begin: int
    end: int
    confidence: float | None = None
    fit: float | None = None
    guessed: bool = False


def decode_words(
    frames: np.ndarray, model: AcousticModel, decoder: Decoder, config: DecodeConfig, confidences: bool
) -> Iterator[Token]:
    """The words of one utterance.

    A word's confidence is the posterior of the paths on which the same word ends within half its length of its end.
    The words of a phrase share one.
    """
    bounds, graph = np.array([0, len(frames)]), decoder.graph
    paths = decoder.search(model, frames, bounds, config, keep_lattice=confidences)
    (words,), alignment = decoder.read(paths, bounds)
    if paths.lattice:
        links = posteriors(paths.lattice, graph, _ACOUSTIC_SCALE * REFERENCE_DIM / model.scored_dim)
        ending = np.where(links.leaves, graph.word[links.node], -1)
    spans = iter(word_spans(alignment.labels))
    for phrase in words:
        tokens = [Token(word, *next(spans)) for word in phrase.split(PHRASE_JOINER)]
        begin, end, confidence = tokens[0].begin, tokens[-1].end, None
        if paths.lattice:
            agrees = (ending == graph.word[paths.nodes[end - 1]]) & (2 * np.abs(links.frame + 1 - end) <= end - begin)
            confidence = round(min(float(links.posterior[agrees].sum()), 1.0), 3)
        yield from (token._replace(confidence=confidence) for token in tokens)
