"""The one search: a Viterbi beam search that aligns, decodes and, on request, gives word lattices.

A token is a graph node with an n-gram state. The n-gram model is consulted on the way, so memory does not depend
on its size; the graph has already charged each word's unigram.
"""

from typing import Any, NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.gmm.simd import LANES
from asrkit.hmm.acoustics import Acoustics, Tile, duration_surprise, emission, fill_tile, n_mixtures
from asrkit.hmm.graph import JUNCTION, Graph
from asrkit.hmm.lattice import WordLattice
from asrkit.hmm.look_ahead import NO_LOOK_AHEAD, NO_RANGE, STEP, LookAhead, end_word, enter_range
from asrkit.hmm.networks import NO_WORD
from asrkit.hmm.outlook import NO_OUTLOOK, Outlook, Selection, advance, row_of
from asrkit.hmm.traceback import word_lattice
from asrkit.hmm.trellis import LINK, TOKEN, Trellis, collect_garbage, merge_token
from asrkit.lang.automaton import NO_NGRAM, Automaton, ngram_step
from asrkit.tree.tree import STATES

_BINS = 64
_FEWEST_TOKENS, _MOST_FIRST_TOKENS = 1 << 15, 1 << 24
_WORD_END_MARGIN = 0.35  # Of the beam. It stands for the cost of the next word, which is yet to be looked up.
_WIDENING = 0.05  # Of the beam, by which one that was narrowed may grow in a frame.
_DONE, _FULL, _CROWDED = range(3)
# Where a search stands between calls: its frame, the bounds of its last frame's tokens, and the end of its links.
_FRAME, _LOW, _HIGH, _LINKS, _STATUS, _UTTERANCE, _ATTEMPT, _LEADER = range(8)
_TOTAL, _CUTOFF, _WIDTH = range(3)


class SearchOptions(NamedTuple):
    """Scores are acoustic log-likelihoods, and so are the beams."""

    beam: float
    max_active: int
    lm_weight: float
    word_penalty: float
    retries: int  # times to treble the beam when no path reaches the end
    duration_weight: float = 0.0
    lattice_beam: float = 0.0  # 0 makes no lattices


class Paths(NamedTuple):
    """The best path of each utterance. An incomplete one stops short of the graph's end."""

    nodes: np.ndarray  # (frames,); -1 where there is no path at all
    scores: np.ndarray  # (utterances,)
    complete: np.ndarray  # (utterances,)


class _Space(NamedTuple):
    """All that paths may do."""

    graph: Graph
    acoustics: Acoustics
    ngram: Automaton
    look_ahead: LookAhead


class _Scratch(NamedTuple):
    cursor: np.ndarray
    levels: np.ndarray
    tile: Tile
    outlook: Outlook
    steps: np.ndarray
    histogram: np.ndarray
    table: np.ndarray
    queue: np.ndarray  # the tokens that are yet to move in this frame
    moved: np.ndarray


@subroutine
def _shorten_trace(tokens: np.ndarray, index: int, frame: int) -> None:
    """Let one token stand for a whole stay in a state, from its frame `since`. A filler may last for an hour."""
    token = tokens[index]
    if token.back >= 0 and tokens[token.back].node == token.node:
        token.back = tokens[token.back].back
    else:
        token.since = frame


@subroutine
def _fit(space: _Space, scratch: _Scratch, frame: int, node: int, pdf: int) -> tuple[Any, Any]:
    """What a node adds to a token's score in this frame, and at most to its promise."""
    outlook, acoustics = scratch.outlook, space.acoustics
    if len(outlook.fits):
        if pdf == JUNCTION:
            return np.float32(0), outlook.root_promises[row_of(frame), space.graph.label[node]]
        return outlook.fits[row_of(frame), np.uint64(pdf)], outlook.promises[row_of(frame), np.uint64(pdf)]
    if pdf == JUNCTION:
        return np.float32(0), np.float32(np.inf)
    if pdf < n_mixtures(acoustics):
        fit = emission(acoustics, scratch.tile, pdf, frame % LANES)
    else:
        fit = acoustics.given[frame, pdf - n_mixtures(acoustics)]
    return fit, fit


@subroutine
def _pass_tokens(
    space: _Space, options: SearchOptions, frame: int, is_last: bool, trellis: Trellis, scratch: _Scratch
) -> int:
    """Move the last frame's survivors, and then the junctions that they reach. Returns _DONE, or why it could not.

    The leader goes first, so that most arcs are seen to lead below the beam before a token is made for them.
    """
    graph, acoustics, ngram, look_ahead = space
    tokens, links, cursor, queue = trellis.tokens, trellis.links, scratch.cursor, scratch.queue
    lm_weight, word_penalty = np.float32(options.lm_weight), np.float32(options.word_penalty)
    outlook, word_end_margin = scratch.outlook, np.float32(_WORD_END_MARGIN * options.beam)
    first = end = cursor[_HIGH]
    n_links, leader, cutoff = cursor[_LINKS], cursor[_LEADER], np.float32(scratch.levels[_CUTOFF])
    queue[0], n_queued = leader, np.int64(leader >= cursor[_LOW])
    for index in range(cursor[_LOW], first):
        queue[np.uint64(n_queued)] = index
        n_queued += (tokens[np.uint64(index)].promise >= cutoff) & (index != leader)
    keep_links, looks_ahead = len(links) > 0, len(look_ahead.node_range) > 0
    room = min(len(tokens) - 1, first + len(scratch.table) // 4)
    base = tokens[leader].score if n_queued else np.float32(0)
    width, best = np.float32(np.inf if is_last else scratch.levels[_WIDTH]), np.float32(-np.inf)
    n_moved, leader, floor = 0, -1, best
    while n_moved < n_queued:
        source = queue[np.uint64(n_moved)]
        n_moved += 1
        token = tokens[np.uint64(source)]
        node = np.uint64(token.node)
        pdf, first_arc, last_arc = (
            graph.pdf[node],
            np.int64(graph.first_arc[node]),
            graph.first_arc[node + np.uint64(1)],
        )
        fan_out = last_arc - first_arc
        if end + fan_out >= room or (keep_links and n_links + fan_out + 1 >= len(links)):
            return _CROWDED if 4 * (end + fan_out - first) >= len(scratch.table) else _FULL
        score, back, since = token.score, token.back, frame
        history, ahead, word = token.history, token.ahead, graph.word[node]
        leaving, language = np.float32(0), np.float32(0)
        row = look_ahead.node_range[node] if looks_ahead and frame else NO_RANGE
        if pdf != JUNCTION:
            score, back, since, leaving = score - base, source, token.since, acoustics.leave[np.uint64(pdf)]
            if options.duration_weight and graph.label[node] % STATES == STATES - 1:
                surprise = duration_surprise(acoustics, graph.label[node] // STATES, pdf, frame - since)
                leaving -= np.float32(options.duration_weight * surprise)
            if word >= 0:
                leaving -= word_penalty
            if len(outlook.fits) and not is_last:
                root = acoustics.roots[np.uint64(pdf)]
                bound = outlook.root_promises[row_of(frame), -1 if root % STATES == STATES - 1 else root + 1]
                if score + leaving + bound - (word_end_margin if word >= 0 else np.float32(0)) < floor:
                    last_arc = first_arc
        # The step before the first arc is the self-loop.
        for arc in range(first_arc - (pdf != JUNCTION), last_arc):
            target = token.node if arc < first_arc else graph.arc_target[np.uint64(arc)]
            next_pdf = graph.pdf[np.uint64(target)]
            fit, promise = (np.float32(0), np.float32(0)) if is_last else _fit(space, scratch, frame, target, next_pdf)
            if arc < first_arc:
                next_history, next_ahead, gain = token.history, token.ahead, np.float32(0)
                arrival = score + acoustics.stay[np.uint64(pdf)]
            else:
                if score + leaving + promise < floor:  # The language could only lower it.
                    continue
                if word >= 0 and len(ngram.arc_word):
                    step = end_word(ngram, scratch.steps, history, word)
                    history, language, ahead, row, word = step.next, step.paid - ahead, np.float32(0), NO_RANGE, NO_WORD
                next_history, next_ahead, gain = history, ahead, language - graph.arc_cost[np.uint64(arc)]
                next_row = look_ahead.node_range[np.uint64(target)] if looks_ahead and history else row
                if next_row != row:
                    gain, next_ahead = gain - ahead, np.float32(0)
                    if next_row != NO_RANGE:
                        step = enter_range(look_ahead, ngram, scratch.steps, history, next_row)
                        gain, next_history, next_ahead = gain + step.paid + step.ahead, step.next, step.ahead
                arrival = score + leaving + lm_weight * gain
            arrival, promise = arrival + fit, arrival + promise
            if promise < floor or (promise == np.inf and arrival < -width):
                continue
            index = merge_token(tokens, scratch.table, first, end, target, next_history)
            is_new = index == end
            if is_new:
                end += 1
                queue[np.uint64(n_queued)] = index
                n_queued += (next_pdf == JUNCTION) & (not is_last)
            reached = tokens[np.uint64(index)]
            if keep_links and arrival >= reached.score - options.lattice_beam:
                link = links[np.uint64(n_links)]
                link.source, link.score, link.language, link.previous = source, arrival, gain, reached.last_link
                reached.last_link = n_links
                n_links += 1
            if is_new or arrival > reached.score:
                reached.score, reached.back, reached.since, reached.ahead = arrival, back, since, next_ahead
                reached.promise = np.float32(np.nan) if next_pdf == JUNCTION else promise  # It moves in this frame.
                if reached.promise > best:
                    leader, best, floor = index, promise, promise - width
    cursor[_LOW], cursor[_HIGH], cursor[_LINKS], cursor[_LEADER] = first, end, n_links, leader
    scratch.levels[_TOTAL] += base
    if keep_links:
        trellis.frame_starts[frame], trellis.bases[frame] = first, scratch.levels[_TOTAL]
    return _DONE


@subroutine
def _prune(
    space: _Space, options: SearchOptions, beam: float, frame: int, tokens: np.ndarray, scratch: _Scratch
) -> None:
    """Set the levels that the next frame prunes by."""
    first, end, width = scratch.cursor[_LOW], scratch.cursor[_HIGH], scratch.levels[_WIDTH]
    for index in range(first, end if space.acoustics.given.shape[1] else first):
        if space.graph.pdf[tokens[index].node] >= n_mixtures(space.acoustics):
            _shorten_trace(tokens, index, frame)
    best = tokens[scratch.cursor[_LEADER]].promise
    if end - first > options.max_active:
        width = _narrowed(tokens[first:end], best, width, options.max_active, scratch.histogram)
    scratch.levels[_CUTOFF], scratch.levels[_WIDTH] = best - width, min(width + _WIDENING * beam, beam)


@subroutine
def _narrowed(tokens: np.ndarray, best: float, beam: float, max_active: int, histogram: np.ndarray) -> float:
    """Histogram pruning: the beam that about `max_active` tokens fit in."""
    for step in range(_BINS + 1):
        histogram[step] = 0
    scale = np.float32(_BINS / beam)
    for index in range(len(tokens)):
        gap = (best - tokens[index].promise) * scale
        histogram[np.uint64(np.int32(gap if gap < _BINS else np.float32(_BINS)))] += 1
    total = 0
    for step in range(_BINS):
        total += histogram[step]
        if total > max_active:
            return beam * (step + 1) / _BINS
    return beam


@subroutine
def _begin(space: _Space, tokens: np.ndarray, scratch: _Scratch, beam: float) -> None:
    starts, cursor, levels = space.graph.starts, scratch.cursor, scratch.levels
    entry = cursor[_UTTERANCE] % len(starts)
    n_starts = starts[entry, 1] - starts[entry, 0]
    for index in range(n_starts):
        token = tokens[index]
        token.node, token.history, token.score, token.back = starts[entry, 0] + index, space.ngram.start, 0, -1
        token.ahead, token.promise, token.last_link = 0, 0, -1
    cursor[_FRAME], cursor[_LOW], cursor[_HIGH], cursor[_LINKS], cursor[_LEADER] = 0, 0, n_starts, 0, 0
    levels[_TOTAL], levels[_CUTOFF], levels[_WIDTH] = 0, -np.inf, beam


@subroutine
def _finish(space: _Space, options: SearchOptions, tokens: np.ndarray, cursor: np.ndarray) -> tuple[int, bool]:
    """The best token that may end the utterance, or else the best of any kind, and which it was.

    The promise of each token that a lattice may end in is its last score.
    """
    winner, best, complete = -1, -np.inf, False
    for index in range(cursor[_LOW], cursor[_HIGH]):
        token = tokens[index]
        final, score = space.graph.final[token.node], token.score
        if final and len(space.ngram.arc_word):
            score += options.lm_weight * ngram_step(space.ngram, token.history, space.ngram.end_word)[0]
        token.promise = score if final else -np.inf
        if (final and not complete) or (final == complete and score > best):
            winner, best, complete = index, score, final
    if winner >= 0:
        tokens[winner].promise = best
    return winner, complete


@kernel
def _search_some(
    space: _Space,
    options: SearchOptions,
    frames: np.ndarray,
    bounds: np.ndarray,
    trellis: Trellis,
    scratch: _Scratch,
    paths: Paths,
) -> int:
    """Search from the cursor on, until done or a buffer must grow; it then resumes with the frame that it was in."""
    graph, cursor, tokens = space.graph, scratch.cursor, trellis.tokens
    while cursor[_UTTERANCE] < len(bounds) - 1:
        utterance, beam = cursor[_UTTERANCE], options.beam * 3.0 ** cursor[_ATTEMPT]
        begin, end = bounds[utterance], bounds[utterance + 1]
        if cursor[_STATUS] == _DONE:
            _begin(space, tokens, scratch, beam)
        for slot in range(len(scratch.table)):
            scratch.table[slot] = -1
        # One step beyond the last frame takes the tokens out of their phones.
        for frame in range(cursor[_FRAME], end - begin + 1):
            # A frame that is resumed was prepared before.
            if frame % LANES == 0 and cursor[_STATUS] == _DONE:
                if len(scratch.outlook.fits):
                    advance(scratch.outlook, space.acoustics, scratch.tile, frames[begin:end], frame)
                else:
                    fill_tile(scratch.tile, frames[begin:end], frame)
            cursor[_FRAME] = frame
            cursor[_STATUS] = _pass_tokens(space, options, frame, frame == end - begin, trellis, scratch)
            if cursor[_STATUS] != _DONE:
                break
            _prune(space, options, beam, frame, tokens, scratch)
        if cursor[_STATUS] == _FULL and not len(trellis.links):
            cursor[_LEADER] -= cursor[_HIGH]
            kept = collect_garbage(tokens, cursor[_LOW], cursor[_HIGH], scratch.moved)
            cursor[_LOW], cursor[_HIGH] = cursor[_LOW] + kept - cursor[_HIGH], kept
            cursor[_LEADER] += kept
            if 2 * kept + len(scratch.table) // 2 < len(tokens):
                continue
        if cursor[_STATUS] != _DONE:
            return cursor[_STATUS]
        winner, complete = _finish(space, options, tokens, cursor)
        if not complete and cursor[_ATTEMPT] < options.retries:
            cursor[_ATTEMPT] += 1
            continue
        if winner >= 0 and end > begin:
            paths.scores[utterance] = scratch.levels[_TOTAL] + tokens[winner].promise
            paths.complete[utterance], entered = complete, end
            for frame in range(end - 1, begin - 1, -1):
                if frame < entered:
                    winner, entered = tokens[winner].back, frame
                    if graph.pdf[tokens[winner].node] >= n_mixtures(space.acoustics):
                        entered = begin + tokens[winner].since
                paths.nodes[frame] = tokens[winner].node
        cursor[_UTTERANCE], cursor[_ATTEMPT] = utterance + 1, 0
    return _DONE


def _grown(array: np.ndarray) -> np.ndarray:
    larger = np.empty(2 * len(array), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return larger


def search(
    graph: Graph,
    acoustics: Acoustics,
    frames: np.ndarray,
    bounds: np.ndarray,
    options: SearchOptions,
    ngram: Automaton = NO_NGRAM,
    look_ahead: LookAhead = NO_LOOK_AHEAD,
    lattices: list[WordLattice] | None = None,
    outlook: Selection = NO_OUTLOOK,
) -> Paths:
    """Find the best path for each utterance `frames[bounds[i]:bounds[i + 1]]`, from entry i or the graph's only one.

    Each utterance's word lattice is added to `lattices`, if that is given. An `outlook` brings acoustic look-ahead, and
    a narrower beam at the ends of words.
    """
    count, space, keep_links = len(bounds) - 1, _Space(graph, acoustics, ngram, look_ahead), lattices is not None
    paths = Paths(np.full(len(frames), -1, np.int32), np.full(count, -np.inf), np.zeros(count, bool))
    n_frames = keep_links * (int(np.diff(bounds).max(initial=0)) + 1)
    # A lattice needs every token. Room that is not touched costs nothing, whereas growing copies all.
    size = min(max(2 * n_frames * min(options.max_active, len(graph.pdf)), _FEWEST_TOKENS), _MOST_FIRST_TOKENS)
    links = np.empty(2 * size * keep_links, LINK)
    trellis = Trellis(np.empty(size, TOKEN), links, np.zeros(n_frames, np.int64), np.zeros(n_frames))
    scratch = _Scratch(
        cursor=np.zeros(8, np.int64),
        levels=np.zeros(3),
        tile=Tile.of(acoustics, frames),
        outlook=Outlook.of(acoustics, outlook),
        steps=np.zeros(1 << min(14, len(ngram.arc_word).bit_length()), STEP),
        histogram=np.zeros(_BINS + 1, np.int64),
        table=np.zeros(4096, np.int32),
        queue=np.zeros(4096, np.int32),
        moved=np.zeros(size * (not keep_links), np.int32),
    )
    # A lattice is read off the trellis before the next utterance overwrites it.
    for stop in range(1, count + 1) if keep_links else [count]:
        while status := _search_some(space, options, frames, bounds[: stop + 1], trellis, scratch, paths):
            if status == _CROWDED:
                table, queue = np.zeros((2, 2 * len(scratch.table)), np.int32)
                scratch = scratch._replace(table=table, queue=queue)
            else:
                trellis = trellis._replace(tokens=_grown(trellis.tokens), links=_grown(trellis.links))
                scratch = scratch._replace(moved=np.zeros(len(trellis.tokens) * (not keep_links), np.int32))
        if lattices is not None:
            length = int(bounds[stop] - bounds[stop - 1])
            own = trellis._replace(tokens=trellis.tokens[: scratch.cursor[_HIGH]])
            lattices.append(word_lattice(own, length, graph, options.lm_weight, options.lattice_beam))
    return paths
