"""Where to keep what can be made again, when the install or the home folder may be read-only."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def cache_folders() -> Iterator[Path]:
    """The user's cache folder, and then a private temporary one. Either may be absent or read-only."""
    with suppress(RuntimeError):  # The user has no home.
        yield Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "asrkit")
    if folder := temporary_cache_folder():
        yield folder


def temporary_cache_folder() -> Path | None:
    """A lasting folder among the temporary files, unless another login could have put code in it."""
    folder = Path(os.environ.get("TMPDIR") or "/tmp", f"asrkit-{os.getuid()}")
    try:
        folder.mkdir(0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    is_private = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
    return folder if is_private else None
