"""The decision tree that maps an HMM state in context to a pdf.

Phone 0 is silence, and also stands for the edge of an utterance. A *unit* is a phone at a position in its word,
`phone * POSITIONS + position`. A *label* is one state of a unit, `unit * STATES + state`.
"""

from typing import NamedTuple

import numpy as np

STATES = 3
POSITIONS = 4
BEGIN, INSIDE, END, SINGLE = range(POSITIONS)
LABELS_PER_PHONE = POSITIONS * STATES
LEAF, LEFT, RIGHT, POSITION = range(-1, 3)


class Tree(NamedTuple):
    """Node `phone * STATES + state` is that state's root."""

    asks: np.ndarray  # (nodes,): LEFT, RIGHT, POSITION, or LEAF
    members: np.ndarray  # (nodes, values) bool: the answers that lead to the "yes" child
    target: np.ndarray  # (nodes,): a leaf's pdf, or the "yes" child, which the "no" child follows

    @classmethod
    def monophone(cls, n_phones: int) -> "Tree":
        """One pdf for each state of each phone."""
        nodes = n_phones * STATES
        members = np.zeros((nodes, max(n_phones, POSITIONS)), bool)
        return cls(np.full(nodes, LEAF, np.int32), members, np.arange(nodes, dtype=np.int32))

    @property
    def n_pdfs(self) -> int:
        return int((self.asks == LEAF).sum())

    @property
    def uses_context(self) -> bool:
        return bool((self.asks != LEAF).any())

    def pdfs(self, left: np.ndarray, labels: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The pdf of each label between its neighbouring phones."""
        labels = labels.astype(np.int32)
        nodes = labels // LABELS_PER_PHONE * STATES + labels % STATES
        pending = np.flatnonzero(self.asks[nodes] != LEAF)
        answers = np.stack([left, right, labels // STATES % POSITIONS]) if len(pending) else labels
        while len(pending):
            at = nodes[pending]
            nodes[pending] = self.target[at] + ~self.members[at, answers[self.asks[at], pending]]
            pending = pending[self.asks[nodes[pending]] != LEAF]
        return self.target[nodes]

    def pdf_states(self) -> np.ndarray:
        """Each pdf's root, `phone * STATES + state`."""
        return self._ancestors(0)

    def families(self, count: int) -> np.ndarray:
        """Each pdf's number among the leaves that the tree had when it had grown `count`, or among its roots."""
        n_roots = 2 * self.n_pdfs - len(self.asks)
        return np.unique(self._ancestors(2 * count - n_roots), return_inverse=True)[1]

    def _ancestors(self, n_nodes: int) -> np.ndarray:
        """Each pdf's last ancestor among the first nodes. Nodes are numbered as they were grown."""
        ancestors = np.arange(len(self.asks))
        for node in np.flatnonzero((self.asks != LEAF) & (self.target >= n_nodes)):
            ancestors[self.target[node] : self.target[node] + 2] = ancestors[node]
        leaves = self.asks == LEAF
        return ancestors[leaves][np.argsort(self.target[leaves])]
