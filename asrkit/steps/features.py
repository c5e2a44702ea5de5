"""From utterances to coefficients: in memory, or as Kaldi archives."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from asrkit.data.datadir import Utterance
from asrkit.data.folder import read_corpus
from asrkit.errors import AsrkitError
from asrkit.features.augmentation import Copy, alter
from asrkit.features.mfcc import MfccConfig, compute_mfcc, fill_digital_silence
from asrkit.io.archives import read_entry, write_archive
from asrkit.io.audio import AudioConfig, read_audio
from asrkit.io.files import write_text
from asrkit.jobs import Jobs
from asrkit.progress import progress

MAX_FEATURE_DIM = 512
_BATCH = 32


def coefficients_of(
    utterance: Utterance, mfcc: MfccConfig | None, audio: AudioConfig, copy: Copy = Copy(), seed: int = 0
) -> np.ndarray:
    """An utterance's MFCCs, or its entry in feats.scp: float32 (frames, dim)."""
    if utterance.audio is None:
        matrix = read_entry(utterance.features or "", audio.allow_pipes)
        if matrix.ndim != 2 or matrix.shape[1] > MAX_FEATURE_DIM:
            raise AsrkitError(
                f"{utterance.features}: {utterance.id} has shape {matrix.shape}. Give a matrix of at most "
                f"{MAX_FEATURE_DIM} columns for each utterance."
            )
        return matrix.astype(np.float32, copy=False)
    if mfcc is None:
        raise AsrkitError(f"{utterance.id} is audio, but the model was trained on a feats.scp. Give it such features.")
    samples = read_audio(utterance.audio, mfcc.sample_rate, audio)
    if copy != Copy():
        # A speaker keeps one room and one kind of noise, as in a real recording session.
        seeds = ([seed, zlib.crc32(name.encode())] for name in (utterance.speaker, utterance.id))
        samples = alter(samples, mfcc.sample_rate, copy, *map(np.random.default_rng, seeds))
    return fill_digital_silence(compute_mfcc(samples, mfcc, copy.warp), mfcc)


def _batch_coefficients(utterances: Sequence[Utterance], **options: object) -> list[np.ndarray]:
    return [coefficients_of(utterance, **options) for utterance in utterances]  # type: ignore[arg-type]


def all_coefficients(utterances: Sequence[Utterance], jobs: Jobs, **options: object) -> Iterator[np.ndarray]:
    """`coefficients_of` each utterance, in order."""
    batches = [utterances[first : first + _BATCH] for first in range(0, len(utterances), _BATCH)]
    return chain.from_iterable(progress(jobs.map(_batch_coefficients, batches, **options), "features", len(batches)))


def write_table(folder: Path, home: Path, name: str, ids: Sequence[str], matrices: Iterator[np.ndarray]) -> list[int]:
    """Write `name`.ark and its .scp into `folder`, for use once they are in `home`. Returns the scp offsets."""
    offsets = write_archive(folder / f"{name}.ark", zip(ids, matrices, strict=True))
    entries = sorted(zip(ids, offsets, strict=True))
    write_text(folder / f"{name}.scp", "".join(f"{key} {home / name}.ark:{offset}\n" for key, offset in entries))
    return offsets


def write_features(
    utterances: Sequence[Utterance], folder: Path, home: Path, jobs: Jobs, **options: object
) -> tuple[int, list[int], list[int]]:
    """Write feats.ark, and each speaker's statistics as cmvn.ark. Returns the dimension, frame counts and offsets."""
    lengths: list[int] = []
    moments: dict[str, np.ndarray] = {}
    dim = 0

    def counted() -> Iterator[np.ndarray]:
        nonlocal dim
        for utterance, matrix in zip(utterances, all_coefficients(utterances, jobs, **options), strict=True):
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


def extract_features(
    data: Path, out: Path, mfcc: MfccConfig = MfccConfig(), audio: AudioConfig = AudioConfig(), jobs: Jobs | None = None
) -> None:
    """`write_features` for a data directory or a folder of audio. It replaces no file."""
    names = [f"{table}.{kind}" for table in ("feats", "cmvn") for kind in ("ark", "scp")]
    if taken := [name for name in names if (Path(out) / name).exists()]:
        raise AsrkitError(f"{out}: already holds {taken[0]}. Name another folder, or remove that file.")
    utterances = read_corpus(data, need_text=False, allow_pipes=audio.allow_pipes)
    write_features(utterances, Path(out), Path(out).resolve(), jobs or Jobs(), mfcc=mfcc, audio=audio)
