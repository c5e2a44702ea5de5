"""A set's features as Kaldi archives."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrkit.data.datadir import Utterance
from asrkit.errors import AsrkitError
from asrkit.io.archives import write_archive
from asrkit.io.files import write_text

_COUNTED_VALUES = 1 << 15  # Short utterances are counted together, which takes fewer calls.


class Archive(NamedTuple):
    """What was written to one file."""

    name: str
    dim: int  # 0 if no utterance has a frame
    lengths: list[int]
    offsets: list[int]  # as in an scp file
    moments: dict[str, np.ndarray]  # Kaldi's CMVN statistics of each speaker


class FeatureIndex(NamedTuple):
    """Where each utterance's features lie."""

    dim: int
    lengths: list[int]
    offsets: list[int]
    archives: list[str]


def write_table(folder: Path, home: Path, name: str, ids: Sequence[str], matrices: Iterator[np.ndarray]) -> None:
    """Write `name`.ark and its .scp into `folder`, for use once they are in `home`."""
    offsets = write_archive(folder / f"{name}.ark", zip(ids, matrices, strict=True))
    _write_scp(folder / f"{name}.scp", ids, [home / f"{name}.ark"] * len(ids), offsets)


def _write_scp(path: Path, ids: Iterable[str], archives: Iterable[Path], offsets: Iterable[int]) -> None:
    write_text(path, "".join("{} {}:{}\n".format(*entry) for entry in sorted(zip(ids, archives, offsets, strict=True))))


def _check_width(utterance: Utterance, found: int, dim: int) -> None:
    if found not in (0, dim):
        raise AsrkitError(
            f"{utterance.features}: {utterance.id} has {found} columns, and others have {dim}. Extract all features in "
            "one way."
        )


def write_features(utterances: Sequence[Utterance], matrices: Iterable[np.ndarray], path: Path) -> Archive:
    lengths: list[int] = []
    moments: dict[str, np.ndarray] = {}
    dim = 0

    def count(speaker: str, waiting: list[np.ndarray]) -> None:
        values = np.concatenate(waiting, dtype=np.float64)
        own, ones = moments.setdefault(speaker, np.zeros((2, dim + 1))), np.ones(len(values))
        own[0, :dim] += ones @ values
        own[1, :dim] += ones @ (values * values)
        own[0, dim] += len(values)

    def counted() -> Iterator[tuple[str, np.ndarray]]:
        nonlocal dim
        for speaker, pairs in groupby(zip(utterances, matrices, strict=True), lambda pair: pair[0].speaker):
            waiting, size = [], 0
            for utterance, matrix in pairs:
                lengths.append(len(matrix))
                if len(matrix):
                    dim = dim or matrix.shape[1]
                    _check_width(utterance, matrix.shape[1], dim)
                    waiting.append(matrix)
                    size += matrix.size
                if size > _COUNTED_VALUES:
                    count(speaker, waiting)
                    waiting, size = [], 0
                yield utterance.id, matrix
            if waiting:
                count(speaker, waiting)

    offsets = write_archive(path, counted())
    return Archive(path.name, dim, lengths, offsets, moments)


def index_features(
    utterances: Sequence[Utterance], archives: Iterable[Archive], folder: Path, home: Path
) -> FeatureIndex:
    """Write feats.scp, and each speaker's statistics as cmvn.ark, for archives that hold the utterances in order."""
    index, moments = FeatureIndex(0, [], [], []), dict[str, np.ndarray]()
    for archive in archives:
        index = index._replace(dim=index.dim or archive.dim)
        _check_width(utterances[len(index.lengths)], archive.dim, index.dim)
        index.lengths.extend(archive.lengths)
        index.offsets.extend(archive.offsets)
        index.archives.extend([archive.name] * len(archive.lengths))
        moments |= {speaker: moments.get(speaker, 0) + own for speaker, own in archive.moments.items()}
    paths = {name: home / name for name in set(index.archives)}
    _write_scp(
        folder / "feats.scp", (each.id for each in utterances), map(paths.__getitem__, index.archives), index.offsets
    )
    write_table(folder, home, "cmvn", list(moments), iter(moments.values()))
    return index
