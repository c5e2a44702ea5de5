"""Replacing the language model in a word lattice."""

from functools import cache
from typing import NamedTuple

import numpy as np

from asrkit.hmm.lattice import WordLattice
from asrkit.hmm.networks import NO_WORD
from asrkit.hmm.search import SearchOptions
from asrkit.lang.ngram import SENTENCE_END, NGramModel

_Histories = tuple[int, int]  # The states of the old model and the new.
_MAX_HISTORIES = 50  # At a node. Long n-grams could otherwise make a tree of a dense lattice.


class Rescorer(NamedTuple):
    """Two n-gram models. A word that the new one lacks keeps its old probability."""

    old: NGramModel
    new: NGramModel
    new_ids: list[int]  # of the old model's words, or NO_WORD

    def step(self, histories: _Histories, word: int) -> tuple[float, _Histories]:
        """How much a word's log probability rises, and the histories after it."""
        if word == NO_WORD:
            return 0.0, histories
        before, old_state = self.old.step(histories[0], word)
        after, new_state = (before, 0) if self.new_ids[word] < 0 else self.new.step(histories[1], self.new_ids[word])
        return after - before, (old_state, new_state)

    def rescore(self, lattice: WordLattice, options: SearchOptions) -> WordLattice:
        """Split each node by the histories that reach it, and prune to the lattice beam again."""
        if not len(lattice.arcs):
            return lattice
        step, last, sentence_end = cache(self.step), lattice.n_nodes - 1, self.old.word_ids[SENTENCE_END]
        reached: list[dict[_Histories, tuple[int, float]]] = [{} for _ in range(last + 1)]  # new node, best score
        reached[0][self.old.start, self.new.start] = 0, 0.0
        rows, scores, stride = [], lattice.arcs["score"].tolist(), 1 << 32
        for node, onward in enumerate(lattice.arcs_from(np.arange(len(scores)))):
            for histories, (source, score) in sorted(reached[node].items(), key=lambda x: -x[1][1])[:_MAX_HISTORIES]:
                for target, word, arc in onward:
                    change, after = step(histories, sentence_end if target == last else word)
                    if target == last:
                        after = 0, 0  # All paths end in one node.
                    arrival = score + scores[arc] + options.lm_weight * change
                    number, best = reached[target].get(after, (target * stride + len(reached[target]), arrival))
                    reached[target][after] = number, max(best, arrival)
                    rows.append((number, source, arc, change))
        targets, sources, indices, changes = map(np.array, zip(*sorted(rows), strict=True))
        arcs = lattice.arcs[indices]
        arcs["source"], arcs["target"] = np.unique([sources, targets], return_inverse=True)[1].reshape(2, -1)
        arcs["language"] += changes
        arcs["score"] += options.lm_weight * changes
        split = WordLattice(arcs, lattice.runs)
        return split.keeping(split.through(arcs["score"], summing=False) >= -options.lattice_beam)
