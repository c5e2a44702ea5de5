"""Recognition of isolated words and of continuous speech."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, structs

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.hmm.graph import Graph, expand_arcs
from asrkit.hmm.lattice import WordLattice
from asrkit.hmm.look_ahead import LookAhead, build_look_ahead
from asrkit.hmm.networks import PHRASE_JOINER, vocabulary_network
from asrkit.hmm.outlook import NO_OUTLOOK, Selection
from asrkit.hmm.search import Paths, SearchOptions, search
from asrkit.lang.automaton import NO_NGRAM, Automaton, automaton_of
from asrkit.lang.lexicon import Lexicon
from asrkit.lang.ngram import NGramModel
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import Alignment
from asrkit.model.shards import Shard

MAX_VOCABULARY = 250_000
_LARGE_GRAPH, _MANY_TOKENS = 30_000, 500  # From here on, acoustic look-ahead saves more than it costs.
_OUTLOOK_BEAM = 0.85  # Of the beam. Paths that are judged with their future need less.
_SELECTION_BEAM = 0.1  # Of that. A wider search scores more mixtures in full.
_LEAST_DIVISOR = 5.0


class DecodeConfig(Config, frozen=True):
    """The search. Scores are acoustic log-likelihoods, stated for 39 dimensions and scaled for others."""

    beam: Annotated[float, Meta(gt=0, description="Beam pruning: tokens this far below the best are dropped.")] = 200
    max_active: Annotated[int, Meta(ge=10, description="Histogram pruning: about the most tokens in a frame.")] = 3000
    lm_weight: Annotated[float, Meta(ge=0, description="Multiplies the grammar's log probabilities.")] = 14
    word_penalty: Annotated[float, Meta(description="Subtracted for each word.")] = 0
    duration_weight: Annotated[float, Meta(ge=0, description="Of phone durations, in models that have them.")] = 5
    lattice_beam: Annotated[float, Meta(gt=0, description="Lattices keep the paths this close to the best.")] = 70

    def rough(self) -> "DecodeConfig":
        """For a pass that only guides adaptation, which a few more errors do not harm."""
        return structs.replace(self, beam=0.7 * self.beam, max_active=max(self.max_active // 4, 10))

    def posterior_scale(self, model: AcousticModel) -> float:
        """What makes path scores into log probabilities: the grammar's then count once."""
        return 1 / model.score_scale / max(self.lm_weight, _LEAST_DIVISOR)

    def options(self, model: AcousticModel) -> SearchOptions:
        scale = model.score_scale
        return SearchOptions(
            beam=self.beam * scale,
            max_active=self.max_active,
            lm_weight=self.lm_weight * scale,
            word_penalty=self.word_penalty * scale,
            retries=1,
            duration_weight=self.duration_weight * scale if model.durations else 0.0,
            lattice_beam=self.lattice_beam * scale,
        )


class Grammar(NamedTuple):
    """What may be said: any words under an n-gram model or, if `isolated`, exactly one of its words."""

    ngram: NGramModel
    isolated: bool = False

    def automaton(self) -> Automaton:
        return NO_NGRAM if self.isolated else automaton_of(self.ngram)


class Decoding(NamedTuple):
    """A shard's hypotheses, and the alignment of their paths."""

    words: list[tuple[str, ...]]
    alignment: Alignment


@dataclass(frozen=True, eq=False)
class Decoder:
    """A grammar compiled for one tree. It serves any model with that tree, so also adapted ones."""

    grammar: Grammar
    graph: Graph
    look_ahead: LookAhead

    @classmethod
    def build(cls, grammar: Grammar, lexicon: Lexicon, model: AcousticModel) -> "Decoder":
        words = grammar.ngram.words
        if len(words) > MAX_VOCABULARY:
            raise AsrkitError(f"The grammar has {len(words):,} words; the limit is {MAX_VOCABULARY:,}. Prune it.")
        if not any(word in lexicon or PHRASE_JOINER in word for word in words):
            raise AsrkitError("The lexicon has none of the grammar's words. Check their letter case and spelling.")
        costs = np.zeros(len(words)) if grammar.isolated else -grammar.ngram.arc_logprob[: len(words)]
        network, ranges = vocabulary_network(words, costs.tolist(), lexicon, model.phones, loop=not grammar.isolated)
        graph, node_arcs = expand_arcs(network, model.tree)
        return cls(grammar, graph, build_look_ahead(graph, node_arcs, ranges, grammar.automaton()))

    @cached_property
    def automaton(self) -> Automaton:
        return self.grammar.automaton()

    def search(
        self,
        model: AcousticModel,
        frames: np.ndarray,
        bounds: np.ndarray,
        config: DecodeConfig,
        lattices: list[WordLattice] | None = None,
    ) -> Paths:
        options, outlook = config.options(model), NO_OUTLOOK
        if len(self.graph.pdf) > _LARGE_GRAPH and config.max_active >= _MANY_TOKENS:
            options = options._replace(beam=_OUTLOOK_BEAM * options.beam)
            outlook = Selection(model.sketch, math.inf if model.streams else _SELECTION_BEAM * options.beam)
        language = self.automaton, self.look_ahead
        return search(self.graph, model.acoustics, frames, bounds, options, *language, lattices, outlook)

    def read(self, paths: Paths, bounds: np.ndarray) -> Decoding:
        """The words along paths."""
        nodes, words = paths.nodes, self.grammar.ngram.words
        is_last = np.append(nodes[1:] != nodes[:-1], True)[: len(nodes)]
        is_last[bounds[1:][np.diff(bounds) > 0] - 1] = True
        ends = np.flatnonzero(is_last & (nodes >= 0) & (self.graph.word[nodes] >= 0))
        spoken = [words[word] for word in self.graph.word[nodes[ends]].tolist()]
        cuts = np.searchsorted(ends, bounds).tolist()
        labels = np.where(nodes < 0, -1, self.graph.label[nodes])
        return Decoding([tuple(spoken[a:b]) for a, b in pairwise(cuts)], Alignment(labels, paths.scores))


def decode_shard(shard: Shard, model: AcousticModel, decoder: Decoder, config: DecodeConfig) -> Decoding:
    """Recognise each clip. Transcripts are not looked at."""
    return decoder.read(decoder.search(model, shard.frames(model.pipeline), shard.bounds, config), shard.bounds)
