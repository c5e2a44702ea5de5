"""What a cluster's workers run, and the values that they hold."""

import operator
import pickle
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from asrkit.jobs.sums import Subtree, join_subtrees
from asrkit.jobs.threads import one_blas_thread


class Results:
    """A task's results. The wrapper stops Dask from rebuilding their tuples, or from measuring and splitting them."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values


class Argument(NamedTuple):
    """Stands in a row for one of an earlier task's results."""

    task: int
    place: int


_use_one_blas_thread = cache(one_blas_thread)


@lru_cache(maxsize=2)
def _load_shared(data: bytes) -> dict[str, Any]:
    return pickle.loads(data)


def _calls(shared: bytes, batch: bytes, earlier: tuple[Results, ...]) -> Iterator[Subtree]:
    _use_one_blas_thread()
    (function, rows), keywords = pickle.loads(batch), _load_shared(shared)
    for number, row in rows.items():
        arguments = (earlier[each.task].values[each.place] if isinstance(each, Argument) else each for each in row)
        yield Subtree(number, 1, function(*arguments, **keywords))


def run_rows(shared: bytes, batch: bytes, *earlier: Results) -> Results:
    """`batch` holds a function and each row by its number, and `shared` the keyword arguments."""
    return Results([each.value for each in _calls(shared, batch, earlier)])


def sum_rows(shared: bytes, batch: bytes, *earlier: Results) -> Results:
    """The same, added up as far as the rows make whole subtrees."""
    return Results([each.value for each in join_subtrees(_calls(shared, batch, earlier), operator.iadd)])


def take(results: Results, place: int) -> Results:
    """One result, so that it can travel without the others."""
    return Results([results.values[place]])


def add(left: Results, place: int, right: Results) -> Results:
    """Leaves its terms as they were, since Dask runs it again if its worker dies."""
    return Results([left.values[place] + right.values[0]])


def hold(data: bytes) -> bytes:
    return data
