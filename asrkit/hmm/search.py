"""The one search: a Viterbi beam search that aligns, decodes and, on request, keeps its lattice.

A token is a graph node with an n-gram state. The n-gram model is consulted as words end, so memory does not depend
on its size; the graph has already charged each word's unigram. Pdfs are scored only when a token needs them, for eight
frames at once.
"""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import kernel, subroutine
from asrkit.gmm.likelihood import PackedGmm, fill_lane, score_tile
from asrkit.gmm.simd import LANES
from asrkit.hmm.graph import JUNCTION, Graph
from asrkit.lang.automaton import NO_NGRAM, Automaton, ngram_step
from asrkit.tree.tree import STATES

TOKEN = np.dtype([("node", "i4"), ("history", "i4"), ("score", "f4"), ("back", "i4"), ("since", "i4")], align=True)
LINK = np.dtype([("source", "i4"), ("target", "i4"), ("weight", "f4")], align=True)
_BINS = 64
_LOG_FRAMES = np.log(np.arange(256).clip(1))
_MAX_SURPRISE = 10.0
_DONE, _FULL, _CROWDED = range(3)
# Where a search stands between calls: its frame, and the ends of its last frame's tokens and of its links.
_FRAME, _LOW, _HIGH, _LINKS, _TILE, _STATUS = range(6)
_TOTAL, _CUTOFF, _BEST = range(3)


class Acoustics(NamedTuple):
    """What the search needs of a model. With several streams, a pdf's score is the mean of theirs."""

    gmm: PackedGmm  # the pdfs of one stream after another
    stream_columns: np.ndarray  # each stream's first column in the frames
    stay: np.ndarray  # (pdfs,) log probabilities
    leave: np.ndarray
    unit_durations: np.ndarray  # (units, 2): mean and precision of a phone's log frames
    pdf_durations: np.ndarray  # (pdfs,): added to that mean when the phone ends in this pdf
    # (frames, n): for a single utterance, the log-likelihoods of the last n pdfs, which have no mixtures
    given: np.ndarray = np.zeros((0, 0), np.float32)


class SearchOptions(NamedTuple):
    """Scores are acoustic log-likelihoods, and so is the beam."""

    beam: float
    max_active: int
    lm_weight: float
    word_penalty: float
    retries: int  # times to treble the beam when no path reaches the end
    duration_weight: float = 0.0


class Lattice(NamedTuple):
    """Every token and transition of one utterance. Links are in topological order, and end in the last token."""

    tokens: np.ndarray
    links: np.ndarray
    frame_ends: np.ndarray  # tokens before `frame_ends[t + 1]`, and not before `frame_ends[t]`, are of frame t
    emissions: np.ndarray


class _Scratch(NamedTuple):
    cursor: np.ndarray
    levels: np.ndarray
    tile: np.ndarray
    shares: np.ndarray
    scores: np.ndarray
    scored_tile: np.ndarray
    histogram: np.ndarray


@subroutine
def _offer(
    tokens: np.ndarray,
    table: np.ndarray,
    first: int,
    end: int,
    node: int,
    history: int,
    score: float,
    back: int,
    since: int,
) -> int:
    """Merge a path into this frame's tokens, `first:end`, and return its token, which is `end` if new.

    The hash table is never cleared: an entry before `first` is of an earlier frame, and so is free.
    """
    mask = np.uint64(len(table) - 1)
    slot = np.uint64(node + history * 1000003) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
    while True:
        slot &= mask
        index = table[slot]
        if index < first:
            table[slot] = end
            token = tokens[np.uint64(end)]
            token.node, token.history, token.score, token.back = node, history, score, back
            token.since = since
            return end
        token = tokens[np.uint64(index)]
        if token.node == node and token.history == history:
            if score > token.score:
                token.score, token.back, token.since = score, back, since
            return index
        slot += np.uint64(1)


@subroutine
def _duration_surprise(acoustics: Acoustics, unit: int, pdf: int, frames: int) -> float:
    """A log-normal cost, less its mean so that it does not favour short words, and capped against odd speech."""
    mean, precision = (
        acoustics.unit_durations[unit, 0] + acoustics.pdf_durations[pdf],
        acoustics.unit_durations[unit, 1],
    )
    gap = _LOG_FRAMES[min(frames, len(_LOG_FRAMES) - 1)] - mean
    return min(0.5 * precision * gap * gap, _MAX_SURPRISE) - 0.5 if precision else 0.0


@subroutine
def _n_mixtures(acoustics: Acoustics) -> int:
    return len(acoustics.stay) - acoustics.given.shape[1]


@subroutine
def _shorten_trace(tokens: np.ndarray, index: int, frame: int) -> None:
    """Let one token stand for a whole stay in a state, from its frame `since`. A filler may last for an hour."""
    token = tokens[index]
    if token.back >= 0 and tokens[token.back].node == token.node:
        token.back = tokens[token.back].back
    else:
        token.since = frame


@subroutine
def _score_streams(acoustics: Acoustics, pdf: int, scratch: _Scratch) -> None:
    scores, spare = scratch.scores, len(scratch.scores) - LANES
    n_mixtures = _n_mixtures(acoustics)
    for stream in range(len(acoustics.stream_columns)):
        tile = scratch.tile[acoustics.stream_columns[stream] * LANES :]
        at = spare if stream else pdf * LANES
        score_tile(acoustics.gmm, pdf + stream * n_mixtures, tile, scratch.shares, scores, at)
        for lane in range(LANES if stream else 0):
            scores[pdf * LANES + lane] += (scores[spare + lane] - scores[pdf * LANES + lane]) / (stream + 1)


@subroutine
def _advance(
    graph: Graph,
    acoustics: Acoustics,
    ngram: Automaton,
    options: SearchOptions,
    beam: float,
    frames: np.ndarray,
    lattice: Lattice,
    table: np.ndarray,
    scratch: _Scratch,
) -> int:
    """Pass tokens on from frame to frame until the end, or until a buffer is full; the frame is then redone."""
    tokens, links, cursor, levels = lattice.tokens, lattice.links, scratch.cursor, scratch.levels
    lm_weight, word_penalty = np.float32(options.lm_weight), np.float32(options.word_penalty)
    keep_links, n_mixtures = len(links) > 0, _n_mixtures(acoustics)
    # One step beyond the last frame takes the tokens out of their phones.
    for frame in range(cursor[_FRAME], len(frames) + 1):
        first = end = cursor[_HIGH]
        n_links = cursor[_LINKS]
        room = min(len(tokens) - 1, first + len(table) // 2)
        base, cutoff = np.float32(levels[_BEST]), np.float32(levels[_CUTOFF])
        floor = np.float32(-np.inf) if frame == len(frames) else cutoff - base
        source = cursor[_LOW] - 1
        while source + 1 < (first if frame == len(frames) else end):
            source += 1
            token = tokens[np.uint64(source)]
            node, history, score = np.uint64(token.node), token.history, token.score
            # Last frame's emitting tokens move first, then the junctions that they have just reached.
            if source < first:
                if score < cutoff:
                    continue
                score -= base
            pdf = graph.pdf[node]
            if (pdf == JUNCTION) == (source < first and frame > 0):
                continue
            first_arc, last_arc = np.int64(graph.first_arc[node]), graph.first_arc[node + np.uint64(1)]
            fan_out = last_arc - first_arc
            if end + fan_out >= room or (keep_links and n_links + fan_out + 1 >= len(links)):
                return _CROWDED if 2 * (end + fan_out - first) >= len(table) else _FULL
            back, next_history, leaving, since = token.back, history, np.float32(0), frame
            if pdf != JUNCTION:
                back, leaving, word = source, acoustics.leave[np.uint64(pdf)], graph.word[node]
                since = token.since
                if options.duration_weight and graph.label[node] % STATES == STATES - 1:
                    surprise = _duration_surprise(acoustics, graph.label[node] // STATES, pdf, frame - since)
                    leaving -= np.float32(options.duration_weight * surprise)
                if word >= 0:
                    leaving -= word_penalty
                    if len(ngram.arc_word):
                        logprob, next_history = ngram_step(ngram, history, word)
                        leaving += lm_weight * (logprob - ngram.arc_logprob[word])
            # The step before the first arc is the self-loop.
            for arc in range(first_arc - (pdf != JUNCTION), last_arc):
                if arc < first_arc:
                    target, state, weight = token.node, history, acoustics.stay[np.uint64(pdf)]
                else:
                    target, state = graph.arc_target[np.uint64(arc)], next_history
                    weight = leaving - lm_weight * graph.arc_cost[np.uint64(arc)]
                if score + weight >= floor:
                    index = _offer(tokens, table, first, end, target, state, score + weight, back, since)
                    end += index == end
                    if keep_links:
                        link = links[n_links]
                        link.source, link.target, link.weight = source, index, weight
                        n_links += 1

        levels[_TOTAL] += base
        if frame < len(frames):
            lane = frame % LANES
            if lane == 0:
                cursor[_TILE] += 1
                for ahead in range(min(LANES, len(frames) - frame)):
                    fill_lane(scratch.tile, ahead, frames, frame + ahead)
            best, tile_id = np.float32(-np.inf), cursor[_TILE]
            for index in range(first, end):
                token = tokens[np.uint64(index)]
                pdf = graph.pdf[np.uint64(token.node)]
                if pdf == JUNCTION:
                    token.score = -np.inf
                    continue
                if pdf < n_mixtures:
                    if scratch.scored_tile[np.uint64(pdf)] != tile_id:
                        scratch.scored_tile[pdf] = tile_id
                        _score_streams(acoustics, pdf, scratch)
                    emission = scratch.scores[np.uint64(pdf * LANES + lane)]
                else:
                    emission = acoustics.given[frame, pdf - n_mixtures]
                    _shorten_trace(tokens, index, frame)
                token.score += emission
                best = max(best, token.score)
                if keep_links:
                    lattice.emissions[index] = emission
            width = beam
            if end - first > options.max_active:
                width = _narrowed(tokens[first:end], best, beam, options.max_active, scratch.histogram)
            levels[_BEST], levels[_CUTOFF] = best, best - width
        if keep_links:
            lattice.frame_ends[frame], lattice.frame_ends[frame + 1] = first, end
        cursor[_FRAME], cursor[_LOW], cursor[_HIGH], cursor[_LINKS] = frame + 1, first, end, n_links
    return _DONE


@subroutine
def _narrowed(tokens: np.ndarray, best: float, beam: float, max_active: int, histogram: np.ndarray) -> float:
    """Histogram pruning: the beam that about `max_active` tokens fit in."""
    for step in range(_BINS):
        histogram[step] = 0
    for index in range(len(tokens)):
        if best - tokens[index].score < beam:
            histogram[np.uint64(min((best - tokens[index].score) * (_BINS / beam), _BINS - 1))] += 1
    total = 0
    for step in range(_BINS):
        total += histogram[step]
        if total > max_active:
            return beam * (step + 1) / _BINS
    return beam


@subroutine
def _collect_garbage(tokens: np.ndarray, cursor: np.ndarray, moved: np.ndarray) -> None:
    """Keep only the last frame's tokens and their ancestors. `moved` comes as zeros."""
    for index in range(cursor[_HIGH] - 1, -1, -1):
        if index >= cursor[_LOW] or moved[index]:
            moved[index] = 1
            if tokens[index].back >= 0:
                moved[tokens[index].back] = 1
    kept = 0
    for index in range(cursor[_HIGH]):
        if moved[index]:
            old, new = tokens[index], tokens[kept]
            back = moved[old.back] if old.back >= 0 else -1
            new.node, new.history, new.score, new.back = old.node, old.history, old.score, back
            new.since = old.since
            moved[index] = kept
            kept += 1
    cursor[_LOW], cursor[_HIGH] = cursor[_LOW] + kept - cursor[_HIGH], kept


@subroutine
def _finish(
    graph: Graph, ngram: Automaton, options: SearchOptions, lattice: Lattice, cursor: np.ndarray
) -> tuple[int, float, bool]:
    """The best token that may end the utterance, or else the best of any kind; its score; and which it was."""
    winner, best, complete = -1, -np.inf, False
    for index in range(cursor[_LOW], cursor[_HIGH]):
        token = lattice.tokens[index]
        final, weight = graph.final[token.node], 0.0
        if final and len(ngram.arc_word):
            weight = options.lm_weight * ngram_step(ngram, token.history, ngram.end_word)[0]
        if (final and not complete) or (final == complete and token.score + weight > best):
            winner, best, complete = index, token.score + weight, final
        if final and cursor[_LINKS] < len(lattice.links):
            link = lattice.links[cursor[_LINKS]]
            link.source, link.target, link.weight = index, cursor[_HIGH], weight
            cursor[_LINKS] += 1
    return winner, best, complete


@kernel
def _search_some(
    graph: Graph,
    acoustics: Acoustics,
    ngram: Automaton,
    options: SearchOptions,
    frames: np.ndarray,
    bounds: np.ndarray,
    lattice: Lattice,
    table: np.ndarray,
    scratch: _Scratch,
    moved: np.ndarray,
    place: np.ndarray,
    paths: "Paths",
) -> int:
    """Search from `place` (utterance, attempt) on, until done or a buffer must grow; it then resumes from there."""
    cursor, tokens = scratch.cursor, lattice.tokens
    while place[0] < len(bounds) - 1:
        utterance = place[0]
        if cursor[_STATUS] == _DONE:
            entry = utterance % len(graph.starts)
            n_starts = graph.starts[entry, 1] - graph.starts[entry, 0]
            for index in range(n_starts):
                token = tokens[index]
                token.node, token.history, token.score, token.back = graph.starts[entry, 0] + index, ngram.start, 0, -1
            cursor[_FRAME], cursor[_LOW], cursor[_HIGH], cursor[_LINKS] = 0, 0, n_starts, 0
            scratch.levels[_TOTAL], scratch.levels[_CUTOFF], scratch.levels[_BEST] = 0, -np.inf, 0
        for slot in range(len(table)):
            table[slot] = -1
        begin, end = bounds[utterance], bounds[utterance + 1]
        beam = options.beam * 3.0 ** place[1]
        status = _advance(graph, acoustics, ngram, options, beam, frames[begin:end], lattice, table, scratch)
        cursor[_STATUS] = status
        if status == _FULL and not len(lattice.links):
            for index in range(len(moved)):
                moved[index] = 0
            _collect_garbage(tokens, cursor, moved)
            if 2 * cursor[_HIGH] + len(table) < len(tokens):
                continue
        if status != _DONE:
            return status
        winner, score, complete = _finish(graph, ngram, options, lattice, cursor)
        if not complete and place[1] < options.retries:
            place[1] += 1
            continue
        if winner >= 0 and end > begin:
            paths.scores[utterance], paths.complete[utterance] = scratch.levels[_TOTAL] + score, complete
            entered = end
            for frame in range(end - 1, begin - 1, -1):
                if frame < entered:
                    winner, entered = tokens[winner].back, frame
                    if graph.pdf[tokens[winner].node] >= _n_mixtures(acoustics):
                        entered = begin + tokens[winner].since
                paths.nodes[frame] = tokens[winner].node
        place[0], place[1] = utterance + 1, 0
    return _DONE


class Paths(NamedTuple):
    """The best path of each utterance. An incomplete one stops short of the graph's end."""

    nodes: np.ndarray  # (frames,); -1 where there is no path at all
    scores: np.ndarray  # (utterances,)
    complete: np.ndarray  # (utterances,)
    lattice: Lattice | None


def _grown(array: np.ndarray) -> np.ndarray:
    larger = np.zeros(2 * len(array), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return larger


def search(
    graph: Graph,
    acoustics: Acoustics,
    frames: np.ndarray,
    bounds: np.ndarray,
    options: SearchOptions,
    ngram: Automaton = NO_NGRAM,
    keep_lattice: bool = False,
) -> Paths:
    """Find the best path for each utterance `frames[bounds[i]:bounds[i + 1]]`, from entry i or the graph's only one.

    `keep_lattice` serves a single utterance.
    """
    count, n_pdfs = len(bounds) - 1, len(acoustics.stay)
    paths = Paths(np.full(len(frames), -1, np.int32), np.full(count, -np.inf), np.zeros(count, bool), None)
    scratch = _Scratch(
        cursor=np.zeros(6, np.int64),
        levels=np.zeros(3),
        tile=np.zeros((frames.shape[1] + acoustics.gmm.dim) * LANES, np.float32),
        shares=np.zeros(acoustics.gmm.widest * LANES, np.float32),
        scores=np.zeros((n_pdfs + 1) * LANES, np.float32),
        scored_tile=np.zeros(n_pdfs, np.int64),
        histogram=np.zeros(_BINS, np.int64),
    )
    size = 1 << 17
    tokens, table, place = np.zeros(size, TOKEN), np.zeros(512, np.int32), np.zeros(2, np.int64)
    links, emissions = np.zeros(2 * size * keep_lattice, LINK), np.zeros(size * keep_lattice, np.float32)
    frame_ends = np.zeros((len(frames) + 2) * keep_lattice, np.int64)
    while True:
        lattice = Lattice(tokens, links, frame_ends, emissions)
        moved = np.empty(len(tokens), np.int32)
        status = _search_some(
            graph, acoustics, ngram, options, frames, bounds, lattice, table, scratch, moved, place, paths
        )
        if status == _DONE:
            break
        if status == _CROWDED:
            table = np.zeros(4 * len(table), np.int32)
        else:
            tokens, links, emissions = _grown(tokens), _grown(links), _grown(emissions)
    if not keep_lattice:
        return paths
    n_tokens, n_links = scratch.cursor[_HIGH] + 1, scratch.cursor[_LINKS]
    return paths._replace(lattice=Lattice(tokens[:n_tokens], links[:n_links], frame_ends, emissions[:n_tokens]))
