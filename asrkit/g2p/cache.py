"""Keeping the models of large lexicons in the user's cache folder."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from asrkit.caches import cache_folders
from asrkit.g2p.model import G2PModel, learn_g2p
from asrkit.io.files import load_arrays, save_arrays
from asrkit.lang.lexicon import Lexicon
from asrkit.progress import log

FORMAT_VERSION = 2  # Raise it also when learning changes.
MIN_CACHED_WORDS = 2_000  # Fewer are learnt in about half a second.
MAX_CACHED_MODELS = 4  # Each edit of a lexicon makes a new one.


def cached_g2p(lexicon: Lexicon) -> G2PModel:
    """The model that `learn_g2p` gives. A cache that is damaged or cannot be written only costs time."""
    if len(lexicon) < MIN_CACHED_WORDS:
        return learn_g2p(lexicon)
    digest = hashlib.sha256(msgspec.json.encode(lexicon, order="sorted")).hexdigest()
    name = Path("g2p", f"{digest[:32]}-v{FORMAT_VERSION}.npz")
    for folder in cache_folders():
        with suppress(KeyError, ValueError):
            return _load(folder / name)

    log.info(f"Learning to pronounce from {len(lexicon):,} words.")
    model = learn_g2p(lexicon)
    for folder in cache_folders():
        with suppress(OSError):
            _store(folder / name, model)
            break
    return model


def _load(path: Path) -> G2PModel:
    model = G2PModel.from_arrays(load_arrays(path, FORMAT_VERSION))
    with suppress(OSError):
        path.touch()
    return model


def _store(path: Path, model: G2PModel) -> None:
    save_arrays(path, FORMAT_VERSION, model.to_arrays())
    by_last_use = sorted(path.parent.glob("*-v*.npz"), key=lambda stored: stored.stat().st_mtime)
    for stale in by_last_use[:-MAX_CACHED_MODELS]:
        stale.unlink()
