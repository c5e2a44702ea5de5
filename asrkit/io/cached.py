"""Keeping what is slow to make in the user's cache folder, under a digest of what it was made from."""

import shutil
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from asrkit.caches import cache_folders
from asrkit.errors import AsrkitError

T = TypeVar("T")
MAX_ENTRIES = 4  # Of each kind. Every edit of a lexicon makes new ones.
_DAMAGE = (OSError, EOFError, KeyError, ValueError, AsrkitError)


def cached(kind: str, key: str, make: Callable[[], T], save: Callable[[Path, T], None], load: Callable[[Path], T]) -> T:
    """What `make` gives, from a folder that `save` filled. A cache that is damaged or read-only only costs time."""
    entries = [folder / kind / key for folder in cache_folders()]
    for entry in entries:
        with suppress(*_DAMAGE):
            value = load(entry)
            with suppress(OSError):
                entry.touch()
            return value
    value = make()
    for entry in entries:
        partial = entry.with_name(f".{uuid.uuid4().hex}")
        with suppress(*_DAMAGE):
            try:
                partial.mkdir(parents=True)
                save(partial, value)
                shutil.rmtree(entry, ignore_errors=True)
                partial.rename(entry)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            for stale in sorted(entry.parent.iterdir(), key=lambda each: each.stat().st_mtime)[:-MAX_ENTRIES]:
                shutil.rmtree(stale, ignore_errors=True)
            return load(entry)
    return value


def save_mapped(folder: Path, arrays: Mapping[str, Any]) -> None:
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array, allow_pickle=False)


def load_mapped(folder: Path) -> dict[str, np.ndarray]:
    """Arrays that stay in their files. They count as writable, or numba would compile each kernel again for them."""
    return {path.stem: np.asarray(np.load(path, mmap_mode="c")) for path in folder.glob("*.npy")}
