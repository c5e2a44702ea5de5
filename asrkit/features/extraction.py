"""From utterances to their features, in memory."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from asrkit.data.datadir import Utterance
from asrkit.data.stored_features import read_stored_features
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd
from asrkit.features.perturbation import UNPERTURBED, Perturbation, perturb
from asrkit.io.audio import AudioConfig, read_audio
from asrkit.jobs import Jobs
from asrkit.progress import log, progress

_BATCH_COLUMNS = 32 * 13  # Utterances times their dimension, so that wide frames come in small batches.


def batch_features(
    utterances: Sequence[Utterance],
    front_end: FrontEnd,
    audio: AudioConfig,
    perturbation: Perturbation = UNPERTURBED,
    seed: int = 0,
) -> list[np.ndarray]:
    """Each utterance's features, float32 (frames, dim): computed from its audio, or else read from feats.scp."""

    def signals() -> Iterator[np.ndarray]:
        for utterance in utterances:
            if utterance.audio:
                samples = read_audio(utterance.audio, front_end.sample_rate, audio)
                if perturbation != UNPERTURBED:
                    # A speaker keeps one room and one kind of noise, as in a real recording session.
                    seeds = ([seed, zlib.crc32(name.encode())] for name in (utterance.speaker, utterance.id))
                    samples = perturb(samples, front_end.sample_rate, perturbation, *map(np.random.default_rng, seeds))
                yield samples

    warped = front_end if perturbation.warp == 1 else front_end.warped(perturbation.warp)
    if warped is None:
        raise AsrkitError(f"The front end {front_end.name} cannot warp frequencies. Remove `warp` from `copies`.")
    computed = iter(warped.compute_batch(signals()))
    return [next(computed) if each.audio else read_stored_features(each, audio.allow_pipes) for each in utterances]


def all_features(
    utterances: Sequence[Utterance],
    front_end: FrontEnd,
    audio: AudioConfig,
    jobs: Jobs,
    perturbation: Perturbation = UNPERTURBED,
    seed: int = 0,
) -> Iterator[np.ndarray]:
    """`batch_features` of any number of utterances, in order, holding few at once."""
    size = max(1, _BATCH_COLUMNS // front_end.dim)
    batches = [utterances[first : first + size] for first in range(0, len(utterances), size)]
    results = jobs.map(batch_features, batches, front_end=front_end, audio=audio, perturbation=perturbation, seed=seed)
    return chain.from_iterable(progress(results, "features", len(batches)))


def resumable_features(
    checkpoint: Path,
    utterances: Sequence[Utterance],
    front_end: FrontEnd,
    audio: AudioConfig,
    jobs: Jobs,
    perturbation: Perturbation = UNPERTURBED,
    seed: int = 0,
) -> Iterator[np.ndarray]:
    """`all_features`. A costly front end's also go to `checkpoint`, from which an equal call goes on after a kill."""
    if not front_end.is_costly:
        yield from all_features(utterances, front_end, audio, jobs, perturbation, seed)
        return
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    with checkpoint.open("a+b") as stream:
        done = end = stream.seek(0)
        for matrix in _whole_matrices(stream):
            done, end = done + 1, stream.tell()
            yield matrix
        stream.truncate(end)
        if done:
            log.info(f"Resuming after {done} of {len(utterances)} utterances")
        for matrix in all_features(utterances[done:], front_end, audio, jobs, perturbation, seed):
            np.save(stream, matrix)
            stream.flush()
            yield matrix


def _whole_matrices(stream: IO[bytes]) -> Iterator[np.ndarray]:
    """Those before the end, or before one that a kill cut short."""
    with suppress(EOFError, ValueError):
        while True:
            yield np.lib.format.read_array(stream)
