"""Growing a tree by likelihood, with questions found by clustering the phones (Young, Odell and Woodland 1994)."""

import heapq
from dataclasses import dataclass

import numpy as np

from asrkit.gmm.stats import mean_and_variance
from asrkit.tree.tree import LABELS_PER_PHONE, LEAF, POSITIONS, STATES, Tree

_FIELD = 16  # Bits for each of left phone, label and right phone in a context's key.
_POSITION_QUESTIONS = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 1], [0, 0, 1, 1]])


def _sum_rows(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return distinct, np.add.reduceat(rows[order], firsts, axis=0) if len(keys) else rows


@dataclass
class TreeStats:
    """Moments (x, x^2, 1) of each label in each context that occurred."""

    keys: np.ndarray
    moments: np.ndarray

    @classmethod
    def of(cls, frames: np.ndarray, left: np.ndarray, labels: np.ndarray, right: np.ndarray) -> "TreeStats":
        """Frames labelled -1 are left out."""
        keep = labels >= 0
        keys = (left.astype(np.int64) << 2 * _FIELD | labels.astype(np.int64) << _FIELD | right)[keep]
        distinct, inverse = np.unique(keys, return_inverse=True)
        columns = frames[keep].T.astype(np.float64)
        sums = [np.bincount(inverse, column**power, len(distinct)) for power in (1, 2) for column in columns]
        return cls(distinct, np.stack([*sums, np.bincount(inverse, minlength=len(distinct))], axis=1))

    def __add__(self, other: "TreeStats") -> "TreeStats":
        return TreeStats(*_sum_rows(np.concatenate([self.keys, other.keys]), np.vstack([self.moments, other.moments])))

    def contexts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Left phones, labels and right phones."""
        return self.keys >> 2 * _FIELD, self.keys >> _FIELD & 2**_FIELD - 1, self.keys & 2**_FIELD - 1


def _log_likelihood(moments: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """Of each row's frames under their own Gaussian, less a constant for each frame."""
    return -0.5 * moments[..., -1] * np.log(mean_and_variance(moments)[1] + floor).sum(axis=-1)


def _phone_clusters(moments: np.ndarray, floor: np.ndarray) -> list[np.ndarray]:
    """Every set met while merging phones bottom-up. Phones weigh the same, so rare ones do not merge first."""
    seen = np.flatnonzero(moments[:, -1] > 0)
    clusters, members = moments[seen] / moments[seen, -1:], np.eye(len(moments), dtype=bool)[seen]
    found = list(members.copy())
    while len(clusters) > 2:
        alone = _log_likelihood(clusters, floor)
        loss = alone[:, None] + alone - _log_likelihood(clusters[:, None] + clusters, floor)
        loss[np.tril_indices(len(loss))] = np.inf
        i, j = np.unravel_index(loss.argmin(), loss.shape)
        clusters[i] += clusters[j]
        members[i] |= members[j]
        found.append(members[i].copy())
        clusters, members = np.delete(clusters, j, axis=0), np.delete(members, j, axis=0)
    return found


def build_tree(stats: TreeStats, n_phones: int, max_pdfs: int, min_frames: float, word_positions: bool = True) -> Tree:
    """Split the best leaf until there are `max_pdfs`, leaving each at least `min_frames`. Silence stays whole."""
    left, labels, right = stats.contexts()
    width = max(n_phones, POSITIONS)
    roots = labels // LABELS_PER_PHONE * STATES + labels % STATES
    floor = 0.02 * mean_and_variance(stats.moments.sum(axis=0))[1] + 1e-10
    by_state = np.zeros((width * STATES, stats.moments.shape[1]))
    np.add.at(by_state, roots, stats.moments)
    clusters = [members for state in range(STATES) for members in _phone_clusters(by_state[state::STATES], floor)]
    phone_questions = np.unique(clusters, axis=0)
    questions = [phone_questions, phone_questions]
    if word_positions:
        questions.append(np.pad(_POSITION_QUESTIONS, ((0, 0), (0, width - POSITIONS))).astype(bool))
    answers = [left, right, labels // STATES % POSITIONS]

    asks, members, target = (list(column) for column in Tree.monophone(n_phones))
    heap: list[tuple[float, int, int, int, np.ndarray]] = []

    def offer(node: int, rows: np.ndarray) -> None:
        moments = stats.moments[rows]
        total = moments.sum(axis=0)
        best = (0.0, 0, 0)
        for key, candidates in enumerate(questions if len(rows) > 1 and total[-1] >= 2 * min_frames else ()):
            values, sums = _sum_rows(answers[key][rows], moments)
            yes = candidates[:, values] @ sums
            usable = np.flatnonzero((yes[:, -1] >= min_frames) & (total[-1] - yes[:, -1] >= min_frames))
            if len(usable):
                gains = _log_likelihood(yes[usable], floor) + _log_likelihood(total - yes[usable], floor)
                best = max(best, (gains.max() - _log_likelihood(total, floor), key, usable[gains.argmax()]))
        if best[0] > 0:
            heapq.heappush(heap, (-best[0], node, best[1], best[2], rows))

    for root in range(STATES, n_phones * STATES):
        offer(root, np.flatnonzero(roots == root))
    for _ in range(max_pdfs - n_phones * STATES):
        if not heap:
            break
        _, node, key, question, rows = heapq.heappop(heap)
        asks[node], members[node], target[node] = key, questions[key][question], len(asks)
        is_yes = members[node][answers[key][rows]]
        for side in (rows[is_yes], rows[~is_yes]):
            asks.append(LEAF)
            members.append(np.zeros(width, bool))
            target.append(0)
            offer(len(asks) - 1, side)
    tree = Tree(np.array(asks, np.int32), np.array(members), np.array(target, np.int32))
    tree.target[tree.asks == LEAF] = np.arange(tree.n_pdfs)
    # Numbering pdfs by phone and state keeps those of silence first.
    tree.target[tree.asks == LEAF] = np.argsort(np.argsort(tree.pdf_states(), kind="stable"))
    return tree
