"""Expanding a network of phones into a graph of HMM states, with context across words."""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel
from asrkit.hmm.networks import NO_WORD, PhoneNetwork
from asrkit.tree.tree import POSITIONS, STATES, Tree

JUNCTION = -1


class Graph(NamedTuple):
    """Emitting nodes, each with an implied self-loop, and junctions between phones, which emit nothing.

    A junction stands for a network state with one phone before it and one after. No arc joins two junctions.
    """

    pdf: np.ndarray  # (nodes,), or JUNCTION
    label: np.ndarray  # For a junction, the first root of the phone that follows, or -1 if that may be any.
    word: np.ndarray  # the word that ends on leaving this node, or NO_WORD
    final: np.ndarray
    first_arc: np.ndarray  # (nodes + 1,)
    arc_target: np.ndarray
    arc_cost: np.ndarray
    starts: np.ndarray  # (entries, 2): for each way in, a range of junctions

    def is_walkable(self, n_pdfs: int, n_words: int) -> bool:
        """Whether a stored graph's indices are in range. The search follows them unchecked."""
        nodes, arcs = len(self.pdf), len(self.arc_target)
        ranges = [
            (self.pdf, -1, n_pdfs),
            (self.word, -1, n_words),
            (self.arc_target, 0, nodes),
            (self.starts, 0, nodes),
        ]
        return (
            nodes == len(self.label) == len(self.word) == len(self.final) == len(self.first_arc) - 1
            and arcs == len(self.arc_cost) == self.first_arc[-1]
            and self.first_arc[0] >= 0
            and bool((self.first_arc[1:] >= self.first_arc[:-1]).all())
            and all(values.min() >= low and values.max() < end for values, low, end in ranges)
        )


def _contexts(
    states: np.ndarray, phones: np.ndarray, edges: np.ndarray, n_states: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each state the distinct phones that touch it, as bounds and values. `edges` also touch phone 0."""
    keys = np.sort(np.concatenate([states.astype(np.int64) << 16 | phones, edges.astype(np.int64) << 16]))
    keys = keys[np.concatenate([[True], keys[1:] != keys[:-1]])]
    return np.concatenate([[0], np.cumsum(np.bincount(keys >> 16, minlength=n_states))]), keys & 0xFFFF


def _rank(bounds: np.ndarray, values: np.ndarray, states: np.ndarray, phones: np.ndarray) -> np.ndarray:
    """Where each phone stands among its state's contexts."""
    keys = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)) << 16 | values
    return np.searchsorted(keys, states.astype(np.int64) << 16 | phones) - bounds[states]


@kernel
def _connect(
    pdfs: np.ndarray, plan: np.ndarray, n_junctions: int, nodes: np.ndarray, arcs: np.ndarray
) -> tuple[int, int]:
    """Write each network arc's nodes (pdf, arc, state) and graph arcs (source, target, entered arc or -1).

    `pdfs` holds a block (left, right, state) for each arc. Left contexts with equal rows share their nodes, and
    right contexts share a prefix tree of states.
    """
    n_nodes, n_arcs, block = 0, 0, 0
    widest = 1
    for arc in range(len(plan)):
        widest = max(widest, plan[arc, 0], plan[arc, 1])
    row_nodes = np.zeros((widest, 2), np.int64)
    chain = np.zeros((widest, STATES), np.int64)
    for arc in range(len(plan)):
        n_left, n_right, entry, entry_step, exit_first = (
            plan[arc, 0],
            plan[arc, 1],
            plan[arc, 2],
            plan[arc, 3],
            plan[arc, 4],
        )
        row_size = n_right * STATES
        for left in range(n_left):
            row = block + left * row_size
            same_row = left
            for other in range(left):
                same = 0
                while same < row_size and pdfs[row + same] == pdfs[block + other * row_size + same]:
                    same += 1
                if same == row_size:
                    same_row = other
                    break
            if same_row == left:
                row_nodes[left, 0] = n_nodes
                for right in range(n_right):
                    for state in range(STATES):
                        pdf = pdfs[row + right * STATES + state]
                        node = -1
                        for other in range(right):
                            same_past = state == 0 or chain[other, state - 1] == chain[right, state - 1]
                            if same_past and nodes[chain[other, state], 0] == pdf:
                                node = chain[other, state]
                                break
                        if node < 0:
                            node = n_nodes
                            nodes[node, 0], nodes[node, 1], nodes[node, 2] = pdf, arc, state
                            n_nodes += 1
                            if state:
                                arcs[n_arcs, 0] = n_junctions + chain[right, state - 1]
                                arcs[n_arcs, 1], arcs[n_arcs, 2] = n_junctions + node, -1
                                n_arcs += 1
                        chain[right, state] = node
                    arcs[n_arcs, 0] = n_junctions + chain[right, STATES - 1]
                    arcs[n_arcs, 1], arcs[n_arcs, 2] = exit_first + right, -1
                    n_arcs += 1
                row_nodes[left, 1] = n_nodes
            for node in range(row_nodes[same_row, 0], row_nodes[same_row, 1]):
                if nodes[node, 2] == 0:
                    arcs[n_arcs, 0] = entry + left * entry_step
                    arcs[n_arcs, 1], arcs[n_arcs, 2] = n_junctions + node, arc
                    n_arcs += 1
        block += n_left * row_size
    return n_nodes, n_arcs


def expand(network: PhoneNetwork, tree: Tree) -> Graph:
    """Give each phone its states, once for each class of neighbours that the tree tells apart."""
    return expand_arcs(network, tree)[0]


def expand_arcs(network: PhoneNetwork, tree: Tree) -> tuple[Graph, np.ndarray]:
    """The same, with the network arc of each emitting node. Those nodes follow the junctions."""
    source, target = network.source, network.target
    contextless = network.contextless | (not tree.uses_context)
    phone = np.where(contextless, 0, network.unit // POSITIONS)
    n_states = int(max(source.max(), target.max())) + 1
    in_bounds, in_phones = _contexts(target, phone, network.starts, n_states)
    out_bounds, out_phones = _contexts(source, phone, network.finals, n_states)
    n_in, n_out = np.diff(in_bounds), np.diff(out_bounds)
    first_junction = np.concatenate([[0], np.cumsum(n_in * n_out)])
    n_junctions = int(first_junction[-1])

    sizes = n_in[source] * n_out[target]
    owner = np.repeat(np.arange(len(source)), sizes)
    left, right = np.divmod(np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner], n_out[target][owner])
    left = in_phones[in_bounds[source][owner] + left] * ~contextless[owner]
    right = out_phones[out_bounds[target][owner] + right] * ~contextless[owner]
    # A large vocabulary repeats each triphone many times, so the tree is asked once for each.
    triphones, which = np.unique(left << 32 | right << 16 | network.unit[owner], return_inverse=True)
    answers = [
        tree.pdfs(triphones >> 32, (triphones & 0xFFFF) * STATES + state, triphones >> 16 & 0xFFFF)
        for state in range(STATES)
    ]
    pdfs = np.stack(answers, axis=1)[which].ravel()

    entry = first_junction[source] + _rank(out_bounds, out_phones, source, phone)
    exit_first = first_junction[target] + _rank(in_bounds, in_phones, target, phone) * n_out[target]
    plan = np.stack([n_in[source], n_out[target], entry, n_out[source], exit_first], axis=1)
    nodes, arcs = np.empty((len(pdfs), 3), np.int32), np.empty((len(owner) * (STATES + 1), 3), np.int32)
    n_nodes, n_arcs = _connect(pdfs, plan, n_junctions, nodes, arcs)
    pdf, arc, state = nodes[:n_nodes].T
    arcs = arcs[:n_arcs]
    arcs = arcs[np.argsort(arcs[:, 0], kind="stable")]

    def after_junctions(values: np.ndarray, filler: int | np.ndarray, dtype: type) -> np.ndarray:
        return np.concatenate([np.full(n_junctions, filler), values]).astype(dtype)

    # Phone 0 sorts first, so a state's first junctions follow an utterance's start, and each first of a row may end it.
    final = np.zeros(n_junctions + n_nodes, bool)
    for row in range(n_in[network.finals].max()):
        states = network.finals[n_in[network.finals] > row]
        final[first_junction[states] + row * n_out[states]] = True
    rows = np.repeat(np.arange(n_states), n_in * n_out)
    following = out_phones[out_bounds[rows] + (np.arange(n_junctions) - first_junction[rows]) % n_out[rows]]
    graph = Graph(
        pdf=after_junctions(pdf, JUNCTION, np.int32),
        label=after_junctions(
            network.unit[arc] * STATES + state, np.where(following, following * STATES, -1), np.int16
        ),
        word=after_junctions(np.where(state == STATES - 1, network.word[arc], NO_WORD), NO_WORD, np.int32),
        final=final,
        first_arc=np.concatenate([[0], np.cumsum(np.bincount(arcs[:, 0], minlength=len(final)))]).astype(np.int32),
        arc_target=arcs[:, 1].copy(),
        arc_cost=np.append(network.cost, np.float32(0))[arcs[:, 2]],
        starts=first_junction[network.starts][:, None] + np.outer(n_out[network.starts], [0, 1]),
    )
    return _pushed(graph), arc.copy()


def _pushed(graph: Graph) -> Graph:
    """Weight pushing: pay a junction's cheapest way out on the way in. Hopeless paths then end a step sooner."""
    fan_out = np.diff(graph.first_arc)
    cheapest = np.zeros(len(fan_out), np.float32)
    cheapest[fan_out > 0] = np.minimum.reduceat(graph.arc_cost, graph.first_arc[:-1][fan_out > 0])
    edges = np.bincount(graph.starts[:, 0], minlength=len(fan_out)) - np.bincount(
        graph.starts[:, 1], minlength=len(fan_out)
    )
    cheapest[(graph.pdf != JUNCTION) | graph.final | (np.cumsum(edges) > 0)] = 0
    return graph._replace(arc_cost=graph.arc_cost + cheapest[graph.arc_target] - np.repeat(cheapest, fan_out))
