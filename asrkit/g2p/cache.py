"""Keeping the models of large lexicons in the user's cache folder."""

import hashlib
from pathlib import Path

import msgspec

from asrkit.g2p.model import G2PModel, learn_g2p
from asrkit.io.cached import cached
from asrkit.io.files import load_arrays, save_arrays
from asrkit.lang.lexicon import Lexicon
from asrkit.progress import log

FORMAT_VERSION = 2  # Raise it also when learning changes.
MIN_CACHED_WORDS = 2_000  # Fewer are learnt in about half a second.


def cached_g2p(lexicon: Lexicon) -> G2PModel:
    """The model that `learn_g2p` gives."""
    if len(lexicon) < MIN_CACHED_WORDS:
        return learn_g2p(lexicon)

    def learn() -> G2PModel:
        log.info(f"Learning to pronounce from {len(lexicon):,} words.")
        return learn_g2p(lexicon)

    digest = hashlib.sha256(msgspec.json.encode(lexicon, order="sorted")).hexdigest()
    return cached("g2p", f"{digest[:32]}-v{FORMAT_VERSION}", learn, _save, _load)


def _save(folder: Path, model: G2PModel) -> None:
    save_arrays(folder / "model.npz", FORMAT_VERSION, model.to_arrays())


def _load(folder: Path) -> G2PModel:
    return G2PModel.from_arrays(load_arrays(folder / "model.npz", FORMAT_VERSION))
