"""Messages and progress bars, on standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Any, TypeVar

T = TypeVar("T")
log = logging.getLogger("asrkit")
_QUIET_SECONDS = 2


def _bar(description: str, total: int | None, **options: Any) -> Any:
    from tqdm import tqdm

    # A log file gets a rare line, a terminal a live bar.
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(desc=description, total=total, leave=False, mininterval=interval, **options)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Show a bar once a loop has run for two seconds, if informative messages are on. Only then is tqdm loaded."""
    rest, deadline = iter(items), time.monotonic() + _QUIET_SECONDS
    for done, item in enumerate(rest, 1):
        yield item
        if time.monotonic() > deadline and log.isEnabledFor(logging.INFO):
            total = len(items) if isinstance(items, Sized) else total
            yield from _bar(description, total, iterable=rest, initial=done, delay=0.1)


def progress_in_bytes(blocks: Iterable[bytes], description: str, total: int | None = None) -> Iterator[bytes]:
    """Like `progress`, but it counts the blocks' bytes."""
    is_off = not log.isEnabledFor(logging.INFO)
    with _bar(description, total, unit="B", unit_scale=True, delay=_QUIET_SECONDS, disable=is_off) as bar:
        for block in blocks:
            bar.update(len(block))
            yield block
