"""Messages and progress bars, on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")
log = logging.getLogger("asrkit")


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Show a bar once a loop has run for two seconds, if informative messages are on."""
    if not log.isEnabledFor(logging.INFO):
        return items
    from tqdm import tqdm

    # A log file gets a rare line, a terminal a live bar.
    interval = 0.2 if sys.stderr.isatty() else 15
    return tqdm(items, desc=description, total=total, delay=2, leave=False, mininterval=interval)
