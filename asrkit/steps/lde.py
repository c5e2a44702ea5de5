"""Estimate smoothed LDE from Kaldi's features and frame labels."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.objects import FrameLabels
from asrkit.jobs import Jobs
from asrkit.progress import log
from asrkit.steps.labelled_table import open_labelled
from asrkit.steps.preprocessing import Preprocessing
from asrkit.transforms.hlda_config import KALDI_DIM
from asrkit.transforms.lde import check_lde, estimate_lde
from asrkit.transforms.lde_config import LdeConfig

_MAX_SAMPLE_GIB = 2
_BATCH_FRAMES = 100_000


class _Sample(NamedTuple):
    frames: np.ndarray
    classes: np.ndarray
    draws: np.ndarray  # random numbers; a class keeps the frames with its lowest


def _draw(samples: Sequence[_Sample], cap: int) -> _Sample:
    """Join samples and keep at most `cap` frames of each class, sorted by class and draw."""
    frames, classes, draws = map(np.concatenate, zip(*samples, strict=True))
    order = np.lexsort((draws, classes))
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    kept = order[(ranks < cap) & (classes[order] >= 0)]
    if len(kept) * frames.shape[1] * frames.itemsize > _MAX_SAMPLE_GIB * 2**30:
        raise AsrkitError(f"The sampled frames take over {_MAX_SAMPLE_GIB} GiB. Lower --tokens-per-class from {cap}.")
    return _Sample(frames[kept], classes[kept], draws[kept])


def _likeliest_classes(labels: FrameLabels) -> np.ndarray:
    """A class for each frame, or -1 where it has no weight. A neighbour graph cannot share a frame among classes."""
    if labels.frames is None or labels.weights is None:
        return labels.classes
    order = np.argsort(-labels.weights, kind="stable")[: np.count_nonzero(labels.weights)]
    frames, first = np.unique(labels.frames[order], return_index=True)
    classes = np.full(labels.n_frames, -1)
    classes[frames] = labels.classes[order[first]]
    return classes


def estimate_lde_from_tables(
    feats: str,
    labels: str,
    config: LdeConfig,
    *,
    dim: int | None = None,
    splice: int = 0,
    spliced_frames: int = 1,
    cmvn: str | None = None,
    utt2spk: Path | None = None,
    allow_pipes: bool = False,
    jobs: Jobs | None = None,
) -> np.ndarray:
    """The float32 matrix for `transform-feats`, from the rspecifiers `feats` and `labels`.

    The means in `cmvn` are removed, then `splice` frames each side are joined; or the rows already hold
    `spliced_frames` frames. Only a sample of each class is held in memory, and the tables' order does not affect it.
    """
    if splice and spliced_frames > 1:
        raise AsrkitError("Give --splice for single frames or --spliced-frames for spliced ones, not both.")
    n_frames = spliced_frames * (2 * splice + 1)
    Preprocessing.of(feats, cmvn, utt2spk, False, splice).check_mean_removal()
    samples: list[_Sample] = []
    waiting = 0
    with open_labelled(feats, labels, (), cmvn, utt2spk, allow_pipes) as table:
        for features, frame_labels, _ in table:
            if not samples:
                width = table.input_dim * (2 * splice + 1)
                dim = dim or min(KALDI_DIM, width)
                check_lde(width, dim, config, n_frames)
                pipeline = FeaturePipeline.spliced(table.input_dim, splice, "none")
            frames = pipeline.apply(features) if splice else features.astype(np.float32)
            draws = np.random.default_rng([config.seed, zlib.crc32(frames.tobytes())]).random(len(frames))
            samples.append(_Sample(frames, _likeliest_classes(frame_labels), draws))
            waiting += len(frames)
            if waiting > max(_BATCH_FRAMES, len(samples[0].draws) // 2):
                samples, waiting = [_draw(samples, config.tokens_per_class)], 0
    frames, classes, _ = _draw(samples, config.tokens_per_class)
    samples.clear()
    log.info(f"Kept {len(frames)} frames in {len(np.unique(classes))} classes, from {table.used} utterances.")
    return estimate_lde(frames, classes, dim or 0, config, n_frames, jobs).astype(np.float32)
