"""A set's features as Kaldi archives."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.io.archives import write_archive
from asrkit.io.files import write_text


def write_table(folder: Path, home: Path, name: str, ids: Sequence[str], matrices: Iterator[np.ndarray]) -> list[int]:
    """Write `name`.ark and its .scp into `folder`, for use once they are in `home`. Returns the scp offsets."""
    offsets = write_archive(folder / f"{name}.ark", zip(ids, matrices, strict=True))
    entries = sorted(zip(ids, offsets, strict=True))
    write_text(folder / f"{name}.scp", "".join(f"{key} {home / name}.ark:{offset}\n" for key, offset in entries))
    return offsets


def write_features(
    utterances: Sequence[Utterance], matrices: Iterable[np.ndarray], folder: Path, home: Path
) -> tuple[int, list[int], list[int]]:
    """Write feats.ark, and each speaker's statistics as cmvn.ark. Returns the dimension, frame counts and offsets."""
    lengths: list[int] = []
    moments: dict[str, np.ndarray] = {}
    dim = 0

    def counted() -> Iterator[np.ndarray]:
        nonlocal dim
        for utterance, matrix in zip(utterances, matrices, strict=True):
            lengths.append(len(matrix))
            if len(matrix):
                dim = dim or matrix.shape[1]
                if matrix.shape[1] != dim:
                    raise AsrkitError(
                        f"{utterance.features}: {utterance.id} has {matrix.shape[1]} columns, and others have {dim}. "
                        "Extract all features in one way."
                    )
                values, ones = matrix.astype(np.float64), np.ones(len(matrix))
                own = moments.setdefault(utterance.speaker, np.zeros((2, dim + 1)))
                own[0, :dim] += ones @ values
                own[1, :dim] += ones @ (values * values)
                own[0, dim] += len(matrix)
            yield matrix

    offsets = write_table(folder, home, "feats", [utterance.id for utterance in utterances], counted())
    write_table(folder, home, "cmvn", list(moments), iter(moments.values()))
    return dim, lengths, offsets
