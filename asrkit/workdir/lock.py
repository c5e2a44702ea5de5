"""Taking a folder for one run."""

import errno
import fcntl
import os
from pathlib import Path

from asrkit.errors import AsrkitError
from asrkit.progress import log

STATE = ".asrkit"
PRODUCTS = ("exp", "export", "transforms", "folds", "hyp", "plots", "results.json", "RESULTS.md", "report.html")
_INTERMEDIATES = ("corpus", "data", "train", "tuning", "sweep")


def claim(root: Path, descriptor: int | None = None) -> int:
    """Make `root` a work folder, and lock it for as long as the returned descriptor is open.

    A shell passes its own descriptor of the folder, and so holds the lock between commands.
    """
    taken = [name for name in (*_INTERMEDIATES, *PRODUCTS) if (root / name).exists()]
    if taken and not (root / STATE).is_dir():
        raise AsrkitError(f"{root}: already holds {', '.join(taken)}, not written by asrkit. Name another --work-dir.")
    (root / STATE).mkdir(parents=True, exist_ok=True)
    descriptor = os.open(root, os.O_RDONLY) if descriptor is None else descriptor
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise AsrkitError(
            f"{root}: another run is using this folder. Wait for it, or name another --work-dir."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        log.warning(f"{root}: this file system has no locks, so take care that no other run uses the folder.")
    return descriptor
