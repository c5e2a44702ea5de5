"""A joint-sequence model (Bisani and Ney, 2008): n-grams of graphones in both directions, and a neural rescorer."""

import json
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.g2p.graphones import Graphone, align_entries, can_align
from asrkit.g2p.letters import Alphabet, Orthography
from asrkit.g2p.network import ContextNetwork, Weights, train_network
from asrkit.g2p.search import search_graphones
from asrkit.jobs import Jobs
from asrkit.lang.automaton import automaton_of
from asrkit.lang.lexicon import SILENCE, SPOKEN_NOISE, Lexicon, Pronunciation
from asrkit.lang.ngram import NGramModel, estimate_ngram

_ORDER = 7
_BEAM_WIDTH = 24
_NETWORK_WEIGHT = 0.4
_MIN_PROBABILITY = 1e-6
_NOT_SPEECH = frozenset({SILENCE, SPOKEN_NOISE})


class G2PModel:
    """Guesses pronunciations from spellings. Graphone i, in order of letter, is word i + 1 of both n-gram models."""

    def __init__(
        self,
        orthography: Orthography,
        graphones: Sequence[Graphone],
        forward: NGramModel,
        backward: NGramModel,
        network: ContextNetwork,
    ) -> None:
        self._orthography, self._graphones, self._network = orthography, graphones, network
        self._ngrams = {"forward": forward, "backward": backward}
        self._automata = automaton_of(forward), automaton_of(backward)
        self._choices: dict[str, list[int]] = {}
        for word_id, (letter, _) in enumerate(graphones, 1):
            self._choices.setdefault(letter, [word_id, word_id])[1] += 1
        self._alphabet = Alphabet(self._choices)

    def guess(self, word: str, count: int = 1) -> list[Pronunciation]:
        """Up to `count` pronunciations, best first; none for a number, or a word in another script.

        A path's score is a weighted geometric mean of its three probabilities. A pronunciation's probability is its
        paths' share of all those in the beam.
        """
        letters = self._alphabet.respell(self._orthography.letters(word))
        if not letters:
            return []
        width = max(_BEAM_WIDTH, 4 * count)
        paths, scores = np.empty((width, len(letters)), np.int32), np.empty((width, 2))
        choices = np.array([self._choices[letter] for letter in letters])
        found = search_graphones(*self._automata, choices, paths, scores)
        paths = paths[:found] - 1
        logprobs = (1 - _NETWORK_WEIGHT) * scores[:found].mean(axis=1) + _NETWORK_WEIGHT * self._network.logprobs(paths)
        weights: dict[tuple[str, ...], float] = defaultdict(float)
        for path, weight in zip(paths.tolist(), np.exp(logprobs - logprobs.max()).tolist(), strict=True):
            if phones := tuple(phone for graphone in path for phone in self._graphones[graphone].phones):
                weights[phones] += weight
        return most_probable(weights, count)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Plain arrays for an `.npz` file."""
        arrays = {"symbols": np.frombuffer(json.dumps([self._orthography, self._graphones]).encode(), np.uint8)}
        for direction, ngram in self._ngrams.items():
            arrays |= {f"{direction}_{name}": array for name, array in ngram.to_arrays().items()}
        return arrays | self._network.weights._asdict()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "G2PModel":
        """The inverse of `to_arrays`."""
        forward, backward = (
            NGramModel.from_arrays({name.removeprefix(prefix): array for name, array in arrays.items()})
            for prefix in ("forward_", "backward_")
        )
        orthography, graphones = json.loads(arrays["symbols"].tobytes())
        if not len(graphones) + 1 == len(forward.words) == len(backward.words):
            raise AsrkitError("The stored pronunciation model is damaged. Learn it again.")
        graphones = [Graphone(letter, tuple(phones)) for letter, phones in graphones]
        network = ContextNetwork(graphones, Weights._make(arrays[name] for name in Weights._fields))
        return cls(Orthography(*orthography), graphones, forward, backward, network)


def most_probable(weights: Mapping[tuple[str, ...], float], count: int) -> list[Pronunciation]:
    """The heaviest pronunciations, each with its share of all the weight."""
    total = sum(weights.values())
    best = sorted(weights, key=lambda phones: -weights[phones])[:count]
    return [Pronunciation(phones, max(round(weights[phones] / total, 6), _MIN_PROBABILITY)) for phones in best]


def learn_g2p(lexicon: Lexicon) -> G2PModel:
    """Learn from every pronunciation but those of silence and noise. Without any, the model guesses nothing.

    It uses the shared threads, so it must not itself run under `Jobs.map`.
    """
    orthography = Orthography.of(lexicon)
    spellings = ((orthography.letters(word), pronunciations) for word, pronunciations in lexicon.items())
    entries = {
        (letters, entry.phones)
        for letters, pronunciations in spellings
        for entry in pronunciations
        if can_align(letters, entry.phones) and _NOT_SPEECH.isdisjoint(entry.phones)
    }
    graphones, sequences = align_entries(sorted(entries))
    names = [f"g{index:09}" for index in range(len(graphones))]  # They sort in this order, after "</s>".

    def estimate(step: int) -> NGramModel:
        sentences = ([names[index] for index in sequence[::step]] for sequence in sequences)
        return estimate_ngram(sentences, _ORDER, modified=True)

    tasks = [partial(train_network, graphones, sequences), partial(estimate, 1), partial(estimate, -1)]
    network, forward, backward = Jobs().map(operator.call, tasks)
    return G2PModel(orthography, graphones, forward, backward, network)
