"""A small made-up language with a known model, for testing the maths. It is no evidence about speech."""

import numpy as np

from asrkit.features.pipeline import FeaturePipeline
from asrkit.gmm.mixtures import Gmm
from asrkit.lang.lexicon import Pronunciation, phones_of
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Clip

SPELLINGS = {"ab": ["a b"], "ba": ["b a", "b c"], "c": ["c"], "cab": ["c a b"]}
LEXICON = {word: [Pronunciation(tuple(each.split())) for each in spellings] for word, spellings in SPELLINGS.items()}
PHONES = phones_of(LEXICON)


def random_gmm(rng, sizes, dim, spread=1.0):
    starts = np.cumsum([0, *sizes])
    weights = np.concatenate([rng.dirichlet(np.full(size, 5)) for size in sizes])
    return Gmm(starts, weights, spread * rng.normal(size=(starts[-1], dim)), rng.uniform(0.5, 2, (starts[-1], dim)))


def random_model(rng, dim=5, mixtures=2, spread=1.0, tree=None):
    blank = AcousticModel.untrained(PHONES, FeaturePipeline.spliced(dim, 0, "none"), tree)
    gmm = random_gmm(rng, [mixtures] * blank.tree.n_pdfs, dim, spread)
    return AcousticModel(blank.phones, blank.pipeline, blank.tree, gmm, rng.uniform(0.4, 0.8, gmm.n_pdfs))


def gaussian_scores(gmm, frames):
    """Each Gaussian's weighted log density, (frames, gaussians), straight from the formula."""
    gaps = frames[:, None].astype(float) - gmm.means
    return np.log(gmm.weights) - 0.5 * (gaps**2 / gmm.variances + np.log(2 * np.pi * gmm.variances)).sum(axis=2)


def pdf_scores(gmm, frames):
    return np.logaddexp.reduceat(gaussian_scores(gmm, frames), gmm.starts[:-1], axis=1)


def speak(rng, model, words):
    """Frames of a monophone model for the words, with silence at both ends, and each frame's pdf."""
    phones = ["SIL", *(phone for word in words for phone in LEXICON[word][0].phones), "SIL"]
    states = [3 * PHONES.index(phone) + state for phone in phones for state in range(3)]
    pdfs = np.repeat(states, rng.integers(2, 6, len(states)))
    gaussians = model.gmm.starts[pdfs] + rng.integers(np.diff(model.gmm.starts)[pdfs])
    return rng.normal(model.gmm.means[gaussians], np.sqrt(model.gmm.variances[gaussians])).astype("f4"), pdfs


def corpus(rng, model, size, speakers=4):
    transcripts = [rng.choice(list(LEXICON), rng.integers(1, 4)).tolist() for _ in range(size)]
    return [
        Clip.of(f"s{n % speakers}-{n:03}", speak(rng, model, words)[0], words, f"s{n % speakers}")
        for n, words in enumerate(transcripts)
    ]
