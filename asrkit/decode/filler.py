"""A filler (garbage) model that any acoustic model can give: its own best path through a loop of all phones.

The path is found once. Its score in each frame is then what a word must compete with, in alignment and in recognition.
"""

from typing import NamedTuple

import numpy as np

from asrkit.hmm.acoustics import Acoustics, frame_scores
from asrkit.hmm.graph import Graph, expand
from asrkit.hmm.networks import NO_WORD, SILENCE_COST, PhoneNetwork
from asrkit.hmm.search import search
from asrkit.model.acoustic import AcousticModel
from asrkit.model.align import align_options
from asrkit.tree.tree import INSIDE, LABELS_PER_PHONE, LEAF, POSITIONS, STATES, Tree

# Log-likelihoods, stated for 39 dimensions
EDGE_COST = 50.0
_EDGE_IN_SPEECH_COST = 75.0
_PAUSE_SHARE = 0.04  # Of a frame's cost. It leaves the pauses beside a stretch to silence.
_LOOP_BEAM = 50.0


class FreePhones(NamedTuple):
    """The best path through the phone loop, frame by frame."""

    scores: np.ndarray
    is_speech: np.ndarray


def phone_loop(model: AcousticModel) -> Graph:
    """Any phones in any order."""
    phones = np.arange(len(model.phones), dtype=np.int32)
    state, ends = np.zeros_like(phones), np.array([0])
    costs = np.where(phones == 0, SILENCE_COST, 0).astype(np.float32)
    units = phones * POSITIONS + INSIDE
    return expand(PhoneNetwork(state, state, units, state + NO_WORD, costs, phones == 0, ends, ends), model.tree)


def free_phones(frames: np.ndarray, model: AcousticModel, loop: Graph) -> FreePhones:
    """Search one utterance, which may stop in the middle of a phone."""
    options = align_options(model, _LOOP_BEAM)._replace(retries=0)
    nodes = search(loop, model.acoustics, frames, np.array([0, len(frames)]), options).nodes
    return FreePhones(frame_scores(model.acoustics, frames, loop.pdf[nodes]), loop.label[nodes] >= LABELS_PER_PHONE)


def graph_with_filler(network: PhoneNetwork, model: AcousticModel) -> Graph:
    """Allow the filler wherever silence is optional. It is one more phone, with three more pdfs."""
    tree, roots = model.tree, len(model.phones) * STATES
    tree = Tree(
        np.insert(tree.asks, roots, [LEAF] * STATES),
        np.insert(tree.members, [roots] * STATES, False, axis=0),
        np.insert(tree.target + STATES * (tree.asks != LEAF), roots, tree.n_pdfs + np.arange(STATES)),
    )
    pauses = np.flatnonzero((network.source == network.target) & (network.unit == INSIDE))
    *columns, starts, finals = network
    network = PhoneNetwork._make([*(np.append(column, column[pauses]) for column in columns), starts, finals])
    network.unit[-len(pauses) :] += len(model.phones) * POSITIONS
    return expand(network, tree)


def acoustics_with_filler(model: AcousticModel, free: FreePhones, frame_cost: float) -> Acoustics:
    """The filler's middle state scores as the free phones do, less `frame_cost` for each frame of speech.

    Its first and last states take one frame each, and charge for a stretch's edges, least in a pause.
    """
    scale, acoustics = model.score_scale, model.acoustics
    middle = free.scores - scale * frame_cost * np.where(free.is_speech, 1, _PAUSE_SHARE)
    in_speech = free.is_speech.copy()
    in_speech[[0, -1]] = False
    edge = middle - scale * np.where(in_speech, _EDGE_IN_SPEECH_COST, EDGE_COST)
    return acoustics._replace(
        stay=np.append(acoustics.stay, np.array([-1e6, 0, -1e6], np.float32)),
        leave=np.append(acoustics.leave, np.zeros(STATES, np.float32)),
        given=np.column_stack([edge, middle, edge]).astype(np.float32),
    )
