"""Networks of phones: for transcripts, for one isolated word, and for a loop of words under an n-gram model.

Silence is a self-loop on every state between words, so it is optional and may repeat. Costs are negative natural
logarithms of probabilities.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrkit.lang.lexicon import Lexicon
from asrkit.tree.tree import BEGIN, END, INSIDE, POSITIONS, SINGLE

SILENCE_COST = math.log(2)
NO_WORD = -1
# A word's cost is paid early, while rivals made of short words have theirs yet to pay. To prune them fairly, this much
# of it is put off until each of its phones.
_COST_PER_PHONE = 0.6
PHRASE_JOINER = "\t"  # Makes several of a lexicon's words into one of a grammar's.
_SILENCE_UNIT = INSIDE
_UNKNOWN_PHONE_COST = 8.0  # Free choice fits any speech, so without a price it would swallow its neighbours.

Arc = tuple[int, int, int, int, float, bool]


class PhoneNetwork(NamedTuple):
    """An acceptor with a unit on each arc. A word's id stands on its last phone."""

    source: np.ndarray
    target: np.ndarray
    unit: np.ndarray
    word: np.ndarray
    cost: np.ndarray
    contextless: np.ndarray  # Such an arc ignores its neighbours, and they take it for silence.
    starts: np.ndarray
    finals: np.ndarray


class WordRanges(NamedTuple):
    """Pronunciations in the order of a prefix tree, and for each arc the places of those that pass it."""

    low: np.ndarray  # (arcs,); -1 beside the tree
    high: np.ndarray
    word: np.ndarray  # (places,)
    cost: np.ndarray  # (places,) of the pronunciation alone, less what its phones pay


def word_units(phones: Sequence[str], phone_ids: dict[str, int]) -> list[int]:
    """A pronunciation's phones, marked with their positions."""
    positions = [SINGLE] if len(phones) == 1 else [BEGIN, *[INSIDE] * (len(phones) - 2), END]
    return [phone_ids[phone] * POSITIONS + position for phone, position in zip(phones, positions, strict=True)]


def _silence(state: int) -> Arc:
    return state, state, _SILENCE_UNIT, NO_WORD, SILENCE_COST, True


def _columns(arcs: list[Arc]) -> list[np.ndarray]:
    table = np.array(arcs, np.float64).T
    return [*np.ascontiguousarray(table[:4], np.int32), table[4].astype(np.float32), table[5].astype(bool)]


def _word_arcs(
    word: str, lexicon: Lexicon, phone_ids: dict[str, int], unknown_phone_cost: float = _UNKNOWN_PHONE_COST
) -> Iterator[Arc]:
    """From state 0 to state -1, which stands for the next word's state 0. An unknown word is any phones at all."""
    if word not in lexicon:
        for position, (source, target) in {BEGIN: (0, 1), INSIDE: (1, 1), END: (1, -1), SINGLE: (0, -1)}.items():
            for phone in range(1, len(phone_ids)):
                yield (
                    source,
                    target,
                    phone * POSITIONS + position,
                    0 if target < 0 else NO_WORD,
                    unknown_phone_cost,
                    True,
                )
        return
    last_state = 0
    for pronunciation in lexicon[word]:
        *inner, final = word_units(pronunciation.phones, phone_ids)
        source, cost = 0, -math.log(pronunciation.probability)
        for unit in inner:
            last_state += 1
            yield source, last_state, unit, NO_WORD, cost, unit < POSITIONS
            source, cost = last_state, 0.0
        yield source, -1, final, 0, cost, final < POSITIONS


def transcript_network(
    transcripts: Sequence[Sequence[str]],
    lexicon: Lexicon,
    phones: Sequence[str],
    unknown_phone_cost: float = _UNKNOWN_PHONE_COST,
) -> PhoneNetwork:
    """One chain for each transcript, side by side. All words have id 0, as their order is known."""
    phone_ids = {phone: index for index, phone in enumerate(phones)}
    # Each distinct word is drawn once, as a template. Template 0 ends a transcript.
    templates: dict[str | None, int] = {None: 0}
    tokens = np.array([templates.setdefault(word, len(templates)) for words in transcripts for word in (*words, None)])
    drawn = [
        [_silence(0), *(() if word is None else _word_arcs(word, lexicon, phone_ids, unknown_phone_cost))]
        for word in templates
    ]
    n_arcs = np.array([len(arcs) for arcs in drawn])
    n_states = np.array([1 + max(arc[0] for arc in arcs) for arcs in drawn])
    first_state = np.concatenate([[0], np.cumsum(n_states[tokens])])

    owner = np.repeat(np.arange(len(tokens)), n_arcs[tokens])
    rows = np.arange(len(owner)) + (np.cumsum(n_arcs)[tokens] - np.cumsum(n_arcs[tokens]))[owner]
    source, target, *rest = (column[rows] for column in _columns([arc for arcs in drawn for arc in arcs]))
    source += first_state[owner]
    target = np.where(target < 0, first_state[owner + 1], first_state[owner] + target).astype(np.int32)
    finals = first_state[:-1][tokens == 0]
    return PhoneNetwork._make([source, target, *rest, np.concatenate([[0], finals[:-1] + 1]), finals])


def vocabulary_network(
    words: Sequence[str], costs: Sequence[float], lexicon: Lexicon, phones: Sequence[str], *, loop: bool
) -> tuple[PhoneNetwork, WordRanges]:
    """A prefix tree of the words that the lexicon has, entered once or in a loop.

    Unigram LM look-ahead: a word's cost is paid as early as possible, so that the search can prune on it sooner.
    Phrases lie beside the tree.
    """
    phone_ids = {phone: index for index, phone in enumerate(phones)}
    entries = sorted(
        (word_units(pronunciation.phones, phone_ids), index, -math.log(pronunciation.probability))
        for index, word in enumerate(words)
        for pronunciation in lexicon.get(word, ())
    )
    end = 0 if loop else 1
    spoken, own_costs = np.array([entry[1] for entry in entries], int), np.array([entry[2] for entry in entries])
    own_costs = own_costs - _COST_PER_PHONE * np.array([len(units) for units, *_ in entries])
    parent, unit, low, high = _prefix_tree([units for units, *_ in entries])
    totals = np.append(np.asarray(costs)[spoken] + own_costs, 0)
    cheapest = np.append(np.minimum.reduceat(totals, np.column_stack([low, high]).ravel())[::2], 0)
    is_last = np.isin(unit % POSITIONS, (END, SINGLE))
    target = np.append(np.where(is_last, end, end + np.cumsum(~is_last)), 0)
    word = np.where(is_last, spoken[low], NO_WORD)
    tree = [
        target[parent],
        target[:-1],
        unit,
        word,
        _COST_PER_PHONE + cheapest[:-1] - cheapest[parent],
        unit < POSITIONS,
    ]

    others, n_states = [_silence(state) for state in range(end + 1)], end + 1 + int((~is_last).sum())
    for index, text in enumerate(words):
        if PHRASE_JOINER in text:
            drawn = [list(_word_arcs(part, lexicon, phone_ids)) for part in text.split(PHRASE_JOINER)]
            n_states = _add_phrase(others, drawn, index, costs[index], n_states, end)
    columns = [np.append(a, b).astype(a.dtype) for a, b in zip(_columns(others), tree, strict=True)]
    low, high = (np.append(np.full(len(others), -1), bound) for bound in (low, high))
    return PhoneNetwork._make([*columns, np.array([0]), np.array([end])]), WordRanges(low, high, spoken, own_costs)


def _prefix_tree(spellings: list[list[int]]) -> np.ndarray:
    """Each arc's parent or -1, its unit, and the range of the sorted spellings that pass it. No last unit is shared."""
    arcs: list[list[int]] = []
    path: list[int] = []
    for place, units in enumerate([*spellings, []]):
        shared = 0
        while shared < min(len(path), len(units)) - 1 and arcs[path[shared]][1] == units[shared]:
            shared += 1
        while len(path) > shared:
            arcs[path.pop()][3] = place
        for unit in units[shared:]:
            arcs.append([path[-1] if path else -1, unit, place, 0])
            path.append(len(arcs) - 1)
    return np.array(arcs, int).reshape(-1, 4).T


def _add_phrase(arcs: list[Arc], drawn: list[list[Arc]], phrase: int, cost: float, n_states: int, end: int) -> int:
    """Chain words from state 0 to `end`, with optional silence between them. Returns the new number of states."""
    start = 0
    for own in drawn:
        inner = list(range(n_states, n_states + max(arc[0] for arc in own)))
        n_states += len(inner)
        if own is drawn[-1]:
            finish, word = end, phrase
        else:
            finish, word = n_states, NO_WORD
            n_states += 1
            arcs.append(_silence(finish))
        states = [start, *inner, finish]
        for source, target, unit, _, own_cost, contextless in own:
            total = own_cost + (cost if states[source] == 0 else 0)
            arcs.append((states[source], states[target], unit, word if target < 0 else NO_WORD, total, contextless))
        start = finish
    return n_states
