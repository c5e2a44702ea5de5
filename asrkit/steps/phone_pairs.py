"""The phone-pair study on a recipe's corpus."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace as changed

from asrkit.errors import AsrkitError
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.files import read_lines
from asrkit.model.shards import make_shards
from asrkit.progress import log
from asrkit.steps.corpus import Speech
from asrkit.steps.splits import Split
from asrkit.steps.task import Segment, Task, phone_segments
from asrkit.steps.work import Done, file_digest

if TYPE_CHECKING:
    from asrkit.phone_pairs.tokens import Tokens

_FRAMES_PER_SECOND = 100


def _read_labels(paths: list[Path]) -> dict[str, list[Segment]]:
    labels = defaultdict(list)
    for path in paths:
        for number, line in read_lines(path):
            try:
                key, _, start, duration, phone = line.split()[:5]
                edges = (round(_FRAMES_PER_SECOND * time) for time in (float(start), float(start) + float(duration)))
                labels[key].append((phone, next(edges), next(edges)))
            except (ValueError, OverflowError):
                raise AsrkitError(
                    f"{path}:{number}: write an id, a channel, a start, a duration and a phone."
                ) from None
    return labels


def phone_tokens(speech: Speech, task: Task, labels: dict[str, list[Segment]], cap: int) -> "Tokens":
    """Blocks of frames around the corpus's own phone labels or, without them, around base's alignment."""
    from asrkit.phone_pairs.tokens import collect_tokens

    corpus = task.corpus
    pipeline = FeaturePipeline.spliced(corpus.input_dim, 0, corpus.settings.cmn)

    def utterances() -> Iterator[tuple[np.ndarray, list[Segment], str]]:
        if labels:
            shards = make_shards(speech.clips, {}, 0)
            segments = ([labels.get(clip.id, []) for clip in shard.clips] for shard in shards)
        else:
            shards, alignments = task.align(speech.where([task.is_known(clip) for clip in speech.clips]))
            segments = (phone_segments(*pair, corpus.phones) for pair in zip(shards, alignments, strict=True))
        for shard, own in zip(shards, segments, strict=True):
            frames = np.split(shard.frames(pipeline), shard.bounds[1:-1])
            yield from zip(frames, own, (clip.speaker for clip in shard.clips), strict=True)

    return collect_tokens(utterances(), cap, corpus.settings.seed)


def phone_pair_study(split: Split, task: Task) -> Done:
    """The step's value is the study. Its folder holds the training and development tokens."""
    corpus = split.corpus
    config = changed(corpus.settings.phone_pairs, seed=corpus.settings.seed)
    paths = [folder / "phones.ctm" for folder in corpus.inputs.sets.values()]
    paths = paths if all(path.exists() for path in paths) else []

    def make(folder: Path) -> object:
        from asrkit.phone_pairs.study import run_study

        log.info("Studying phone pairs")
        labels = _read_labels(paths)
        train = phone_tokens(split.tuning_train, task, labels, config.training_cap)
        dev, test = (
            phone_tokens(each, task, labels, config.test_tokens_per_class) for each in (split.whole_dev, split.test)
        )
        train.save(folder / "train_tokens.npz")
        dev.save(folder / "dev_tokens.npz")
        return run_study(train, dev, test, config, corpus.jobs)

    sets = [speech.key for speech in (split.tuning_train, split.whole_dev, split.test)]
    inputs = [
        sets,
        list(map(file_digest, paths)) or [task.trainer.base.key, corpus.lexicon_key],
        corpus.settings.cmn,
        config,
    ]
    return task.trainer.step(6, "train/phone-pairs", inputs, make)
