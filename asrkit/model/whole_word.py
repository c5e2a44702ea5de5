"""The whole-word baseline: one GMM-HMM for each word, trained by hmmlearn."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from asrkit.config import Config
from asrkit.gmm.mixtures import Gmm
from asrkit.lang.lexicon import SILENCE, Lexicon, Pronunciation
from asrkit.model.acoustic import AcousticModel
from asrkit.tree.tree import STATES, Tree

_FRAMES_PER_GAUSSIAN = 20


def unavailable() -> str | None:
    """Why whole-word models cannot be trained here, if they cannot."""
    if find_spec("hmmlearn"):
        return None
    return "needs hmmlearn, which has no wheel for this Python; with a C++ compiler, run `pip install hmmlearn`"


class WholeWordConfig(Config, frozen=True):
    """Whole-word models. A word has as many states as its phones would."""

    mixtures: Annotated[int, Meta(ge=1, le=32, description="Gaussians a state, if the word has data enough.")] = 4
    iterations: Annotated[int, Meta(ge=1, description="Of Baum-Welch.")] = 5
    max_examples: Annotated[int, Meta(ge=1, description="The most examples of a word; hmmlearn is slow.")] = 200


class WordModel(NamedTuple):
    """hmmlearn's parameters, named as its attributes are."""

    transmat: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    covars: np.ndarray

    def hmm(self, **options: Any) -> Any:
        from hmmlearn.hmm import GMMHMM

        class Preset(GMMHMM):
            def _init(self, *_: Any) -> None:
                """hmmlearn would run k-means here, even with nothing to initialise."""

        states, mixtures, dim = self.means.shape
        hmm = Preset(states, mixtures, init_params="", params="tmcw", **options)
        hmm.n_features, hmm.startprob_ = dim, np.eye(states)[0]
        for name, value in self._asdict().items():
            setattr(hmm, f"{name}_", value.copy())
        return hmm


def train_word(
    examples: Sequence[np.ndarray], states: int, floor: np.ndarray, config: WholeWordConfig, seed: int = 0
) -> WordModel:
    """Start from an even split of each example, (frames >= states, dim). `floor` is each dimension's least variance."""
    frames, lengths = np.vstack(examples).astype(np.float64), [len(example) for example in examples]
    mixtures = int(np.clip(len(frames) // (_FRAMES_PER_GAUSSIAN * states), 1, config.mixtures))
    state_of = np.concatenate([np.arange(length) * states // length for length in lengths])
    means = np.array([frames[state_of == state].mean(axis=0) for state in range(states)])[:, None]
    covars = np.maximum([frames[state_of == state].var(axis=0) for state in range(states)], floor)[:, None]
    spread = 0.2 * np.sqrt(covars) * np.random.default_rng(seed).standard_normal((states, mixtures, len(floor)))
    transmat = 3 * np.eye(states) + np.eye(states, k=1)
    transmat /= transmat.sum(axis=1, keepdims=True)
    model = WordModel(transmat, np.full((states, mixtures), 1 / mixtures), means + spread, covars.repeat(mixtures, 1))
    # hmmlearn floors nothing while it trains. These priors keep a state with no frames from becoming NaN.
    priors = {"transmat_prior": 1 + transmat, "weights_prior": 2.0, "means_prior": model.means, "means_weight": 1e-3}
    priors |= {"covars_prior": -1.0, "covars_weight": floor / 2}
    for _ in range(config.iterations):
        hmm = model.hmm(n_iter=1, **priors).fit(frames, lengths)
        model = WordModel(hmm.transmat_, hmm.weights_, hmm.means_, np.maximum(hmm.covars_, floor))
    return model


def assemble(words: Mapping[str, WordModel], base: AcousticModel) -> tuple[AcousticModel, Lexicon]:
    """The word models and `base`'s silence as one model, in which each three states of a word pass for a phone."""
    lexicon = {
        word: [Pronunciation(tuple(f"w{number}p{part}" for part in range(len(model.means) // STATES)))]
        for number, (word, model) in enumerate(words.items())
    }
    phones = (SILENCE, *(phone for entries in lexicon.values() for phone in entries[0].phones))
    models, gmm, silence = list(words.values()), base.gmm, slice(base.gmm.starts[STATES])
    sizes = [*np.diff(gmm.starts)[:STATES], *(len(state) for model in models for state in model.weights)]
    joined = Gmm(
        np.cumsum([0, *sizes]),
        np.concatenate([gmm.weights[silence], *(model.weights.ravel() for model in models)]),
        np.vstack([gmm.means[silence], *(model.means.reshape(-1, gmm.dim) for model in models)]),
        np.vstack([gmm.variances[silence], *(model.covars.reshape(-1, gmm.dim) for model in models)]),
    )
    # hmmlearn's last state never leaves, so it takes the mean of the word's others.
    stays = [[*model.transmat.diagonal()[:-1], model.transmat.diagonal()[:-1].mean()] for model in models]
    self_loop = np.clip(np.concatenate([base.self_loop[:STATES], *stays]), 0.05, 0.99)
    return AcousticModel(phones, base.pipeline, Tree.monophone(len(phones)), joined, self_loop), lexicon
