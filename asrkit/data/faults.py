"""Faults in a user's files, gathered so that one run can report them all."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from asrkit.errors import AsrkitError
from asrkit.io.files import read_lines

RESERVED_WORDS = frozenset({"<s>", "</s>", "<eps>", "#0"})
MAX_LISTED = 100

# Spaces other than blank and tab, controls, and zero-width spaces. Joiners are left alone: Persian spells with them.
_ODD_CHARACTER = re.compile(r"[^\S \t]|[\x00-\x08\x0e-\x1f\x7f\u200b\u2060\ufeff]")


class Fault(NamedTuple):
    """A place, a cause and a remedy. Work can go on past a fault that is not `fatal`."""

    message: str
    fatal: bool = True


class Unreadable(Fault):
    """A file that could not be read to its end, so that what it seems to lack means nothing."""


def raise_fatal(faults: Iterable[Fault]) -> None:
    """Raise one error that lists the fatal faults, if there are any."""
    messages = [fault.message for fault in faults if fault.fatal]
    if len(messages) == 1:
        raise AsrkitError(messages[0])
    if messages:
        rest = [f"and {len(messages) - MAX_LISTED} more, which `asrkit validate` lists."] * (len(messages) > MAX_LISTED)
        raise AsrkitError("\n  ".join([f"{len(messages)} faults:", *messages[:MAX_LISTED], *rest]))


def checked_lines(path: Path, faults: list[Fault], *, keys_only: bool = False) -> Iterator[tuple[int, str]]:
    """Like `read_lines`, but add an unreadable file and invisible characters to `faults`.

    `keys_only` is for tables of paths, as a file's name may hold any kind of space.
    """
    try:
        for number, line in read_lines(path):
            if not line.isprintable():
                checked = re.split("[ \t]", line)[0] if keys_only and "\0" not in line else line
                if odd := _ODD_CHARACTER.search(checked):
                    name = unicodedata.name(odd[0], "control character").lower()
                    faults.append(
                        Fault(
                            f"{path}:{number}: invisible character U+{ord(odd[0]):04X} ({name}) in column "
                            f"{odd.start() + 1}. Delete it or put a plain space there, and save the file as UTF-8."
                        )
                    )
            yield number, line
    except AsrkitError as error:
        faults.append(Unreadable(str(error)))
