"""Reading a word lattice off a trellis.

Going backward from the end visits only the tokens whose best path is within the beam. A path's *slack* is how far it
falls below the best one: the sum of how far each of its links falls below the best link into the same token.
"""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.hmm.graph import JUNCTION, Graph
from asrkit.hmm.lattice import ARC, RUN, WordLattice, renumbered
from asrkit.hmm.networks import NO_WORD
from asrkit.hmm.trellis import Trellis
from asrkit.tree.tree import INSIDE, STATES

_VISIT = np.dtype([("token", "i4"), ("slack", "f4"), ("language", "f4"), ("later", "i4"), ("frame", "i4")], align=True)
_END_OF_PAUSE = INSIDE * STATES + STATES - 1
_FULL = -1


class _Buffers(NamedTuple):
    visits: np.ndarray  # the tokens met on the way back through one word, each with its best way to that word's end
    seen: np.ndarray  # (tokens,): a token's place in `visits`, if that place holds it
    origins: np.ndarray  # the visits at which the word may begin
    end_slack: np.ndarray  # (tokens,): of the best path through each token between words; infinite for the others
    arcs: np.ndarray
    runs: np.ndarray


@subroutine
def _best_link(trellis: Trellis, token: int) -> int:
    best = link = trellis.tokens[token].last_link
    while link >= 0:
        if trellis.links[link].score >= trellis.links[best].score:
            best = link
        link = trellis.links[link].previous
    return best


@subroutine
def _arrival(trellis: Trellis, token: int) -> np.float32:
    link = _best_link(trellis, token)
    return trellis.links[link].score if link >= 0 else np.float32(0)


@subroutine
def _word_of(trellis: Trellis, graph: Graph, target: int, link: int) -> int:
    """The word that ends on a link into a token."""
    source = trellis.tokens[trellis.links[link].source].node
    return graph.word[source] if graph.pdf[trellis.tokens[target].node] == JUNCTION else NO_WORD


@subroutine
def _is_between_words(trellis: Trellis, graph: Graph, junction: int) -> bool:
    link = trellis.tokens[junction].last_link
    if link < 0:
        return True
    source = trellis.tokens[trellis.links[link].source].node
    return graph.word[source] >= 0 or graph.label[source] == _END_OF_PAUSE


@subroutine
def _step_back(
    trellis: Trellis, graph: Graph, buffers: _Buffers, at: int, n_visits: int, word: int, allowed: float
) -> int:
    """Visit the sources of a visit's links, and return the new number of visits. The first takes only `word`'s."""
    visits, later = buffers.visits, buffers.visits[at]
    best, index = _arrival(trellis, later.token), trellis.tokens[later.token].last_link
    while index >= 0:
        link = trellis.links[index]
        slack = later.slack + (best - link.score)
        if slack <= allowed and (at > 0 or _word_of(trellis, graph, later.token, index) == word):
            place = buffers.seen[link.source]
            if not (0 <= place < n_visits and visits[place].token == link.source):
                if n_visits == len(visits):
                    break
                place = buffers.seen[link.source] = n_visits
                visits[place].token, visits[place].slack = link.source, np.inf
                n_visits += 1
            visit = visits[place]
            if slack < visit.slack:
                is_emitting = graph.pdf[trellis.tokens[link.source].node] != JUNCTION
                visit.slack, visit.language, visit.later = slack, later.language + link.language, at
                visit.frame = later.frame - is_emitting
        index = link.previous
    return n_visits


@subroutine
def _add_origin(trellis: Trellis, graph: Graph, buffers: _Buffers, n_origins: int, at: int) -> int:
    """The word-pair approximation: of origins that differ only in time, the best stands for all."""
    visit = buffers.visits[at]
    token, link = trellis.tokens[visit.token], _best_link(trellis, visit.token)
    word = _word_of(trellis, graph, visit.token, link) if link >= 0 else NO_WORD - 1
    for index in range(n_origins):
        other = buffers.visits[buffers.origins[index, 0]]
        rival = trellis.tokens[other.token]
        if buffers.origins[index, 1] == word and rival.node == token.node and rival.history == token.history:
            if visit.slack < other.slack:
                buffers.origins[index, 0] = at
            return n_origins
    buffers.origins[n_origins, 0], buffers.origins[n_origins, 1] = at, word
    return n_origins + 1


@subroutine
def _find_origins(
    trellis: Trellis, graph: Graph, buffers: _Buffers, end: int, frame: int, word: int, beam: float
) -> int:
    """Walk back through one word, a frame at a time. Returns the number of its origins."""
    first = buffers.visits[0]
    first.token, first.slack, first.language, first.later, first.frame = end, 0, 0, -1, frame
    low, n_visits, n_origins, allowed = 0, 1, 0, beam - buffers.end_slack[end]
    while low < n_visits:
        high = n_visits
        for at in range(low, high):
            if at == 0 or graph.pdf[trellis.tokens[buffers.visits[at].token].node] != JUNCTION:
                n_visits = _step_back(trellis, graph, buffers, at, n_visits, word, allowed)
        # Junctions lie between those tokens and the frame before.
        for at in range(high, n_visits):
            token = buffers.visits[at].token
            if graph.pdf[trellis.tokens[token].node] != JUNCTION:
                continue
            if _is_between_words(trellis, graph, token):
                n_origins = _add_origin(trellis, graph, buffers, n_origins, at)
            else:
                n_visits = _step_back(trellis, graph, buffers, at, n_visits, word, allowed)
        if n_visits == len(buffers.visits):
            return _FULL
        low = high
    return n_origins


@subroutine
def _write_runs(trellis: Trellis, graph: Graph, buffers: _Buffers, at: int, n_runs: int) -> int:
    """The states from an origin to the end of its word. Returns the new number of runs."""
    last_node, at = -1, buffers.visits[at].later
    while at > 0:
        node = trellis.tokens[buffers.visits[at].token].node
        if node == last_node:
            buffers.runs[n_runs - 1].length += 1
        elif graph.pdf[node] != JUNCTION:
            if n_runs == len(buffers.runs):
                return _FULL
            run = buffers.runs[n_runs]
            run.pdf, run.label, run.length = graph.pdf[node], graph.label[node], 1
            n_runs += 1
        last_node, at = node, buffers.visits[at].later
    return n_runs


@subroutine
def _is_first_of_word(trellis: Trellis, graph: Graph, end: int, link: int) -> bool:
    word, other = _word_of(trellis, graph, end, link), trellis.links[link].previous
    while other >= 0 and _word_of(trellis, graph, end, other) != word:
        other = trellis.links[other].previous
    return other < 0


@kernel
def _trace(
    trellis: Trellis, n_frames: int, graph: Graph, lm_weight: float, beam: float, buffers: _Buffers
) -> tuple[int, int]:
    """Write the arcs, latest first, with tokens for nodes. Returns their number, or _FULL, and that of their runs."""
    tokens, arcs, n_arcs, n_runs, frame = trellis.tokens, buffers.arcs, 0, 0, n_frames
    best = -np.inf
    for end in range(trellis.frame_starts[frame], len(tokens)):
        best = max(best, tokens[end].promise)
    for end in range(trellis.frame_starts[frame], len(tokens)):
        slack = best - tokens[end].promise
        if slack <= beam:
            if n_arcs == len(arcs):
                return _FULL, 0
            arc, buffers.end_slack[end], closing = arcs[n_arcs], slack, tokens[end].promise - tokens[end].score
            arc.source, arc.target, arc.word, arc.begin, arc.end = end, len(tokens), NO_WORD, frame, frame
            arc.score, arc.language, arc.first_run, arc.n_runs = closing, closing / max(lm_weight, 1e-30), 0, 0
            n_arcs += 1
    for end in range(len(tokens) - 1, trellis.frame_starts[0] - 1, -1):
        if buffers.end_slack[end] > beam:
            continue
        while end < trellis.frame_starts[frame]:
            frame -= 1
        link, arrival = tokens[end].last_link, trellis.bases[frame] + _arrival(trellis, end)
        while link >= 0:
            word, n_origins = _word_of(trellis, graph, end, link), 0
            if _is_first_of_word(trellis, graph, end, link):
                n_origins = _find_origins(trellis, graph, buffers, end, frame, word, beam)
            if n_origins == _FULL or n_arcs + n_origins > len(arcs):
                return _FULL, 0
            for index in range(n_origins):
                arc, origin = arcs[n_arcs], buffers.visits[buffers.origins[index, 0]]
                arc.source = origin.token if origin.frame else 0
                arc.target, arc.word, arc.begin, arc.end, arc.first_run = end, word, origin.frame, frame, n_runs
                arc.score = arrival - origin.slack - (trellis.bases[origin.frame] + _arrival(trellis, origin.token))
                n_runs = _write_runs(trellis, graph, buffers, buffers.origins[index, 0], n_runs)
                if n_runs == _FULL:
                    return _FULL, 0
                arc.language, arc.n_runs = origin.language, n_runs - arc.first_run
                through = min(buffers.end_slack[end] + origin.slack, beam)  # Rounding must not cut the path off.
                buffers.end_slack[origin.token] = min(buffers.end_slack[origin.token], through)
                n_arcs += 1
            link = trellis.links[link].previous
    return n_arcs, n_runs


def word_lattice(trellis: Trellis, n_frames: int, graph: Graph, lm_weight: float, beam: float) -> WordLattice:
    """The words on paths within `beam` of the best. With no path at all, the lattice has no arcs."""
    n_tokens, size, n_arcs = len(trellis.tokens), 16 * n_frames + 1024, _FULL
    while n_arcs == _FULL:
        buffers = _Buffers(
            np.empty(size, _VISIT),
            np.zeros(n_tokens, np.int32),
            np.empty((size, 2), np.int32),
            np.full(n_tokens, np.inf, np.float32),
            np.empty(size, ARC),
            np.empty(8 * size, RUN),
        )
        n_arcs, n_runs = _trace(trellis, n_frames, graph, float(lm_weight), float(np.float32(beam)), buffers)
        size *= 4
    return WordLattice(renumbered(buffers.arcs[:n_arcs][::-1].copy()), buffers.runs[:n_runs].copy())
