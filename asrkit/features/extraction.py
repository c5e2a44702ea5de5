"""From utterances to their features, in memory."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from asrkit.data.datadir import Utterance
from asrkit.data.stored_features import read_stored_features
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd
from asrkit.features.perturbation import UNPERTURBED, Perturbation, perturb
from asrkit.io.audio import AudioConfig, read_audio
from asrkit.jobs import Jobs
from asrkit.progress import progress

_BATCH = 32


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
    batches = [utterances[first : first + _BATCH] for first in range(0, len(utterances), _BATCH)]
    results = jobs.map(batch_features, batches, front_end=front_end, audio=audio, perturbation=perturbation, seed=seed)
    return chain.from_iterable(progress(results, "features", len(batches)))
