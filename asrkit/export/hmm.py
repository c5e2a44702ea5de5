"""Kaldi's topology, tree, model and transition-ids.

Each state has two arcs, its self-loop and then the way out. So the state that is number t among the sorted
(phone, state, pdf) triples has the transition-ids 2t + 1 and 2t + 2.
"""

import struct
from collections.abc import Iterator
from functools import cache

import numpy as np

from asrkit.adapt.fmllr import FmllrPrior
from asrkit.export.phones import FIRST_UNIT, PAUSE, phone_units, phone_variants
from asrkit.hmm.alignment import aligned_pdfs, state_starts
from asrkit.io.objects import BINARY_MARK, CELL
from asrkit.model.acoustic import AcousticModel
from asrkit.tree.tree import BEGIN, INSIDE, LEAF, LEFT, POSITION, POSITIONS, STATES, Tree

_STAY = 0.75  # Only a starting value for models that Kaldi trains anew.


def format_topology(n_phones: int) -> str:
    """The text of `topo`."""
    states = "".join(
        f"<State> {n} <PdfClass> {n} <Transition> {n} {_STAY} <Transition> {n + 1} {1 - _STAY} </State>\n"
        for n in range(STATES)
    )
    return (
        f"<Topology>\n<TopologyEntry>\n<ForPhones>\n{' '.join(map(str, phone_units(n_phones)))}\n</ForPhones>\n"
        f"{states}<State> {STATES} </State>\n</TopologyEntry>\n</Topology>\n"
    )


def _walk(tree: Tree, unit: int, state: int) -> Iterator[int | None]:
    """A unit's state in preorder, with questions about position answered. None closes a question."""
    phone, position = divmod(unit, POSITIONS)
    waiting: list[int | None] = [phone * STATES + state]
    while waiting:
        node = waiting.pop()
        while node is not None and tree.asks[node] == POSITION:
            node = int(tree.target[node]) + (not tree.members[node, position])
        yield node
        if node is not None and tree.asks[node] != LEAF:
            waiting += [None, int(tree.target[node]) + 1, int(tree.target[node])]


def format_tree(tree: Tree, n_phones: int) -> str:
    """The text of `tree`: a table by phone, then by state, then the questions about neighbours."""

    @cache
    def text(node: int | None) -> str:
        if node is None:
            return "}"
        if tree.asks[node] == LEAF:
            return f"CE {tree.target[node]}"
        members = np.flatnonzero(tree.members[node, :n_phones]).tolist()
        # Kaldi's context at an utterance's edge is 0, which our trees take for silence.
        ids = [variant for phone in members for variant in phone_variants(phone)]
        if 0 in members:
            ids.insert(0, 0)
        return f"SE {0 if tree.asks[node] == LEFT else 2} [ {' '.join(map(str, ids))} ] {{"

    rows = [
        f"TE -1 {STATES} ( {' '.join(text(node) for state in range(STATES) for node in _walk(tree, unit, state))} )\n"
        for unit in phone_units(n_phones).values()
    ]
    width, centre = (3, 1) if tree.uses_context else (1, 0)
    table = f"TE {centre} {len(rows) + 1} ( NULL\n{''.join(rows)})"
    return f"ContextDependency {width} {centre} ToPdf {table}\nEndContextDependency\n"


def state_triples(model: AcousticModel) -> np.ndarray:
    """Every (phone id, state, pdf) that the tree can give, sorted."""
    tree = model.tree
    found = {
        (phone, state, int(tree.target[node]))
        for phone, unit in phone_units(len(model.phones)).items()
        for state in range(STATES)
        for node in _walk(tree, unit, state)
        if node is not None and tree.asks[node] == LEAF
    }
    return np.array(sorted(found))


def _integers(*values: int) -> bytes:
    return np.array([(4, value) for value in values], CELL).tobytes()


def _integer_vector(values: list[int]) -> bytes:
    return _integers(len(values)) + np.array(values, "<i4").tobytes()


def _floats(array: np.ndarray) -> bytes:
    return (b"FV " if array.ndim == 1 else b"FM ") + _integers(*array.shape) + array.astype("<f4").tobytes()


def _binary_topology(n_phones: int) -> bytes:
    ids = list(phone_units(n_phones))
    states = b"".join(
        _integers(n, 2, n) + struct.pack("<bf", 4, _STAY) + _integers(n + 1) + struct.pack("<bf", 4, 1 - _STAY)
        for n in range(STATES)
    )
    # The phones, each id's entry, and the one entry, whose last state has no pdf and no arcs.
    head = _integer_vector(ids) + _integer_vector([-1] + [0] * len(ids)) + _integers(1, STATES + 1)
    return b"<Topology> " + head + states + _integers(-1, 0) + b"</Topology> "


def encode_model(model: AcousticModel) -> bytes:
    """The binary `final.mdl`. Kaldi computes the Gaussians' constants as it reads."""
    triples, gmm = state_triples(model), model.gmm
    stay = model.self_loop[triples[:, 2]]
    parts = [
        BINARY_MARK + b"<TransitionModel> " + _binary_topology(len(model.phones)),
        b"<Triples> " + _integers(len(triples), *triples.ravel().tolist()) + b"</Triples> ",
        b"<LogProbs> " + _floats(np.append(0, np.log(np.column_stack([stay, 1 - stay])))) + b"</LogProbs> ",
        b"</TransitionModel> <DIMENSION> " + _integers(gmm.dim) + b"<NUMPDFS> " + _integers(gmm.n_pdfs),
    ]
    for own in map(slice, gmm.starts[:-1], gmm.starts[1:]):
        parts += [
            b"<DiagGMM> <WEIGHTS> " + _floats(gmm.weights[own]),
            b"<MEANS_INVVARS> " + _floats(gmm.means[own] / gmm.variances[own]),
            b"<INV_VARS> " + _floats(1 / gmm.variances[own]) + b"</DiagGMM> ",
        ]
    return b"".join(parts)


def encode_fmllr_basis(prior: FmllrPrior) -> bytes:
    """The binary `fmllr.basis`. Kaldi reads its size as an unsigned number."""
    dim = len(prior.row_scale)
    changes = prior.row_scale * prior.basis.reshape(-1, dim, dim + 1) @ prior.whitener
    head = BINARY_MARK + b"<BASISFMLLRPARAM> <NUMBASIS> " + struct.pack("<bI", -4, len(changes))
    return head + b"<BASIS> " + b"".join(map(_floats, changes)) + b"</BASISFMLLRPARAM> "


def transition_ids(labels: np.ndarray, bounds: np.ndarray, tree: Tree, triples: np.ndarray) -> np.ndarray:
    """Each frame's transition-id, or 0 where unaligned."""
    starts = state_starts(labels, bounds)
    pdfs, lengths = aligned_pdfs(labels, bounds, tree)[starts], np.diff(starts, append=len(labels))
    return np.where(labels >= 0, run_transition_ids(labels[starts], pdfs, lengths, triples), 0)


def run_transition_ids(labels: np.ndarray, pdfs: np.ndarray, lengths: np.ndarray, triples: np.ndarray) -> np.ndarray:
    """The same from stays in states. As in Kaldi's graphs, a state's way out precedes its loops."""
    units, states = np.divmod(labels.astype(np.int64), STATES)
    # Silence between words has the unit of silence inside a word. The last phone at a word's edge tells which it is.
    edges = np.maximum.accumulate(np.where(units % POSITIONS != INSIDE, np.arange(len(units)), 0))
    phones = np.where((units == INSIDE) & (units[edges] % POSITIONS != BEGIN), PAUSE, units + FIRST_UNIT)
    n_pdfs = triples[:, 2].max() + 1
    places = np.array([STATES * n_pdfs, n_pdfs, 1])
    loops = 1 + 2 * np.searchsorted(triples @ places, np.column_stack([phones, states, pdfs]) @ places)
    ids = np.repeat(loops.astype(np.int32), lengths)
    ids[np.cumsum(lengths, dtype=np.int64) - lengths] += 1
    return ids
