"""Adding up in a fixed binary tree, so that rounding does not depend on who adds what."""

from collections.abc import Callable, Iterable
from math import ceil
from typing import Any, NamedTuple

Add = Callable[[Any, Any], Any]
_UNEVENNESS = 1.125  # How much longer the longest run of terms may be for the sake of whole subtrees.


class Subtree(NamedTuple):
    """The sum of `size` terms. That is a power of two, which divides `first`."""

    first: int
    size: int
    value: Any


def deal_terms(n_terms: int, n_workers: int) -> list[int]:
    """Each term's worker. The runs are made of large subtrees, since every subtree travels alone."""
    size = max(
        size
        for size in (1 << power for power in range(n_terms.bit_length() + 1))
        if size * ceil(n_terms / size / n_workers) <= _UNEVENNESS * ceil(n_terms / n_workers)
    )
    return [term // size * n_workers // ceil(n_terms / size) for term in range(n_terms)]


def join_subtrees(subtrees: Iterable[Subtree], add: Add) -> list[Subtree]:
    """The largest subtrees that these make, which must come in order. Few are held at once."""
    stack: list[Subtree] = []
    for first, size, value in subtrees:
        while stack and first // size % 2 and stack[-1][:2] == (first - size, size):
            first, size, value = first - size, 2 * size, add(stack.pop().value, value)
        stack.append(Subtree(first, size, value))
    return stack


def sum_subtrees(subtrees: Iterable[Subtree], add: Add) -> Any:
    """The sum of subtrees that between them hold every term."""
    *earlier, (_, _, total) = join_subtrees(subtrees, add)
    for subtree in reversed(earlier):
        total = add(subtree.value, total)
    return total
