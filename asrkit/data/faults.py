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
_ODD_AMONG_WORDS = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\u200b\u2060\ufeff]")  # Any kind of space separates words.
_UNDECODED = re.compile("[\udc80-\udcff]")


class Fault(NamedTuple):
    """A place, a cause and a remedy. Work can go on past a fault that is not `fatal`."""

    message: str
    fatal: bool = True
    key: str | None = None  # of the one utterance or recording that it spoils


class Unreadable(Fault):
    """A file that could not be read to its end, so that what it seems to lack means nothing."""


class Unread(Fault):
    """Part of the input that will not be used. Every command that reads a corpus says so, before other remarks."""


def raise_fatal(faults: Iterable[Fault]) -> None:
    """Raise one error that lists the fatal faults, if there are any."""
    messages = [fault.message for fault in faults if fault.fatal]
    if len(messages) == 1:
        raise AsrkitError(messages[0])
    if messages:
        lines = [f"{len(messages)} faults:", *messages[:MAX_LISTED]]
        if len(messages) > MAX_LISTED:
            lines.append(f"and {len(messages) - MAX_LISTED} more, which `asrkit validate` lists.")
        raise AsrkitError("\n  ".join(lines))


def checked_lines(path: Path, faults: list[Fault], *, any_space: bool = False) -> Iterator[tuple[int, str]]:
    """Like `read_lines`, but add an unreadable file and invisible characters to `faults`.

    `any_space` is for transcripts, in which a no-break or ideographic space is just a space.
    """
    try:
        for number, line in read_lines(path):
            if problem := odd_character(line, any_space):
                faults.append(Fault(f"{path}:{number}: {problem}"))
            yield number, line
    except AsrkitError as error:
        faults.append(Unreadable(str(error)))


def keyed_lines(path: Path, faults: list[Fault]) -> Iterator[tuple[int, str, str]]:
    """Yield the number, first field and rest of each line of a table. A line's fault spoils only its key."""
    try:
        for number, line in read_lines(path, strict=False):
            problem = None
            if not line.isprintable():
                if _UNDECODED.search(line):
                    problem = "not UTF-8 text. Save the file as UTF-8."
                    if "\0" in line:  # UTF-16, of which no line can be read.
                        raise AsrkitError(f"{path}:{number}: {problem}")
                    line = _UNDECODED.sub("\ufffd", line)
                elif path.suffix == ".scp" and "\0" not in line:  # A file's name may hold any kind of space.
                    problem = odd_character(re.split("[ \t]", line)[0], any_space=False)
                else:
                    problem = odd_character(line, any_space=True)
            fields = line.split(None, 1)
            if problem:
                faults.append(Fault(f"{path}:{number}: {problem}", key=fields[0]))
            yield number, fields[0], fields[1] if len(fields) > 1 else ""
    except AsrkitError as error:
        faults.append(Unreadable(str(error)))


def odd_character(line: str, any_space: bool) -> str | None:
    """The cause and remedy, if the line holds an invisible character."""
    if line.isprintable() or not (odd := (_ODD_AMONG_WORDS if any_space else _ODD_CHARACTER).search(line)):
        return None
    name = unicodedata.name(odd[0], "control character").lower()
    return (
        f"invisible character U+{ord(odd[0]):04X} ({name}) in column {odd.start() + 1}. Delete it or put a plain "
        "space there, and save the file as UTF-8."
    )
