"""Messages and progress bars, on standard error."""

import logging
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
log = logging.getLogger("asrkit")


def _bar(description: str, total: int | None, **options: Any) -> Any:
    from tqdm import tqdm

    # A log file gets a rare line, a terminal a live bar.
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(desc=description, total=total, delay=2, leave=False, mininterval=interval, **options)


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Show a bar once a loop has run for two seconds, if informative messages are on."""
    if not log.isEnabledFor(logging.INFO):
        return items
    return _bar(description, total, iterable=items)


def progress_in_bytes(blocks: Iterable[bytes], description: str, total: int | None = None) -> Iterator[bytes]:
    """Like `progress`, but it counts the blocks' bytes."""
    with _bar(description, total, unit="B", unit_scale=True, disable=not log.isEnabledFor(logging.INFO)) as bar:
        for block in blocks:
            bar.update(len(block))
            yield block
