"""How sure a recognised word is."""

from typing import NamedTuple

import numpy as np

from asrkit.decode.filler import free_phones, phone_loop
from asrkit.hmm.acoustics import frame_scores
from asrkit.hmm.alignment import phone_bounds
from asrkit.hmm.graph import Graph
from asrkit.hmm.lattice import WordLattice
from asrkit.model.acoustic import AcousticModel
from asrkit.tree.tree import LABELS_PER_PHONE, STATES

_ACOUSTIC_SCALE = 0.1  # Frames are far from independent, so unscaled scores would make every word look certain.
# In units of `state_separation`, right words fit to within about 0.1 of the free phones, and wrong ones 0.4.
_EVEN_ODDS_FIT = -0.28
_SAMPLED_PDFS = 96


class Token(NamedTuple):
    """A word or a phone, with its first frame and the frame after its last."""

    text: str
    begin: int
    end: int
    confidence: float | None = None
    fit: float | None = None
    guessed: bool = False


class Competitor(NamedTuple):
    """The filler in recognition, where it stands for all the speech that the grammar does not allow."""

    loop: Graph
    separation: float

    @classmethod
    def of(cls, model: AcousticModel) -> "Competitor":
        return cls(phone_loop(model), state_separation(model))


def state_separation(model: AcousticModel) -> float:
    """The median log-likelihood that a speech state's mean loses when another state scores it.

    As a unit for log-likelihood ratios, it cancels how sharp a model is, and how many and correlated its dimensions.
    """
    gmm, n_pdfs = model.gmm, model.tree.n_pdfs
    pdfs = np.unique(np.linspace(STATES, n_pdfs - 1, _SAMPLED_PDFS).astype(int))
    means = gmm.sum_by_pdf(gmm.weights[:, None] * gmm.means).astype(np.float32)
    widths = model.streams or [gmm.dim]
    frames = np.hstack([means[stream * n_pdfs + pdfs, :width] for stream, width in enumerate(widths)])
    scores = np.array([frame_scores(model.acoustics, frames, np.full(len(pdfs), pdf)) for pdf in pdfs])
    return max(float(np.median(scores.diagonal() - scores)), 1.0)


def confidences(
    frames: np.ndarray, model: AcousticModel, competitor: Competitor, lattice: WordLattice, path: np.ndarray
) -> list[float]:
    """Those of the words on a path of a lattice.

    A confidence is the probability that the grammar allows what was said, times the posterior of the grammar's paths on
    which the same word ends within half its length of its end.
    """
    arcs, posteriors = lattice.arcs, lattice.posteriors(_ACOUSTIC_SCALE / model.score_scale)
    free, runs = free_phones(frames, model, competitor.loop), lattice.runs_of(path)
    labels, pdfs = (np.repeat(runs[name], runs["length"]) for name in ("label", "pdf"))
    fits = (frame_scores(model.acoustics, frames, pdfs) - free.scores) / competitor.separation
    found = []
    for word, begin, end in path[["word", "begin", "end"]][path["word"] >= 0].tolist():
        agrees = (arcs["word"] == word) & (2 * np.abs(arcs["end"] - end) <= end - begin)
        posterior = min(float(posteriors[agrees].sum()), 1.0)
        found.append(round(posterior * _in_grammar(fits, labels, free.is_speech, begin, end), 3))
    return found


def _in_grammar(fits: np.ndarray, labels: np.ndarray, is_speech: np.ndarray, begin: int, end: int) -> float:
    """The probability that a word was said and not the filler, from two means of its frames' fits.

    One weighs its phones alike, as a phone that was not said is made short. The other takes in any adjoining speech
    that the path calls silence, as the word may be part of a longer one.
    """
    edges = phone_bounds(labels[begin:end], np.array([0, end - begin]))
    by_phone = np.mean(np.add.reduceat(fits[begin:end], edges[:-1]) / np.diff(edges))
    is_missed = is_speech & (labels < LABELS_PER_PHONE)
    while begin > 0 and is_missed[begin - 1]:
        begin -= 1
    while end < len(labels) and is_missed[end]:
        end += 1
    fit = float(by_phone + fits[begin:end].mean()) / 2
    return 0.5 ** ((min(fit, 0) / _EVEN_ODDS_FIT) ** 2)
