"""A user's own features, from the entries of a feats.scp."""

import numpy as np

from asrkit.config import MAX_DIM
from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.io.archives import read_entry


def read_stored_features(utterance: Utterance, allow_pipes: bool) -> np.ndarray:
    """An utterance's entry in feats.scp, as float32 (frames, dim)."""
    matrix = read_entry(utterance.features or "", allow_pipes)
    if matrix.ndim != 2 or matrix.shape[1] > MAX_DIM:
        raise AsrkitError(
            f"{utterance.features}: {utterance.id} has shape {matrix.shape}. Give a matrix of at most {MAX_DIM:,} "
            "columns for each utterance."
        )
    return matrix.astype(np.float32, copy=False)
