"""What a search leaves behind: a token for each graph node and history that it reached in each frame."""

from typing import NamedTuple

import numpy as np

from asrkit.compiled import subroutine

TOKEN = np.dtype(
    [
        ("node", "i4"),
        ("history", "i4"),
        ("score", "f4"),  # less the frame's base
        ("back", "i4"),  # the emitting token before it on its best path
        ("since", "i4"),  # the frame in which that path entered its phone
        ("ahead", "f4"),  # the look-ahead in its score, as a log probability
        ("promise", "f4"),  # what it is pruned by
        ("last_link", "i4"),
    ],
    align=True,
)
# One way into a token: its score on arrival, the language's part in this step, and the token's link before this one.
LINK = np.dtype([("source", "i4"), ("score", "f4"), ("language", "f4"), ("previous", "i4")], align=True)


class Trellis(NamedTuple):
    """Without links it keeps only best paths."""

    tokens: np.ndarray
    links: np.ndarray
    frame_starts: np.ndarray  # With links: each frame's first token. Those before the first frame's begin the paths.
    bases: np.ndarray  # With links: what was taken from the scores of each frame.


@subroutine
def merge_token(tokens: np.ndarray, table: np.ndarray, first: int, end: int, node: int, history: int) -> int:
    """This frame's token, in `first:end`, for a node and a history. If there is none, it is made at `end`.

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
            token.node, token.history, token.score, token.last_link = node, history, -np.inf, -1
            return end
        token = tokens[np.uint64(index)]
        if token.node == node and token.history == history:
            return index
        slot += np.uint64(1)


@subroutine
def collect_garbage(tokens: np.ndarray, low: int, high: int, moved: np.ndarray) -> int:
    """Keep only the tokens `low:high` and their ancestors, and return how many those are."""
    for index in range(high):
        moved[index] = 0
    for index in range(high - 1, -1, -1):
        if index >= low or moved[index]:
            moved[index] = 1
            if tokens[index].back >= 0:
                moved[tokens[index].back] = 1
    kept = 0
    for index in range(high):
        if moved[index]:
            old, new = tokens[index], tokens[kept]
            back = moved[old.back] if old.back >= 0 else -1
            new.node, new.history, new.score, new.back = old.node, old.history, old.score, back
            new.since, new.ahead, new.promise = old.since, old.ahead, old.promise
            moved[index] = kept
            kept += 1
    return kept
