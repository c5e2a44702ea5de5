"""The phone-pair study on a recipe's corpus."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from asrkit.corpus.speech import Speech
from asrkit.errors import AsrkitError
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.files import read_lines
from asrkit.model.shards import make_shards
from asrkit.phone_pairs.tokens import Tokens, collect_tokens
from asrkit.progress import log
from asrkit.recipe.experiment import Experiment
from asrkit.training.phone_labels import PhoneSegment, phone_segments
from asrkit.workdir.digests import file_digest
from asrkit.workdir.steps import StepResult

Labels = dict[str, list[PhoneSegment]]


def _read_labels(paths: list[Path], frame_shift: float) -> Labels:
    labels = defaultdict(list)
    for path in paths:
        for number, line in read_lines(path):
            try:
                key, _, start, duration, phone = line.split()[:5]
                first, end = (round(time / frame_shift) for time in (float(start), float(start) + float(duration)))
            except (ValueError, OverflowError):
                raise AsrkitError(
                    f"{path}:{number}: write an id, a channel, a start, a duration and a phone."
                ) from None
            labels[key].append((phone, first, end))
    return labels


def _phone_tokens(experiment: Experiment, speech: Speech, labels: Labels, cap: int) -> Tokens:
    """Blocks of frames around the corpus's own phone labels or, without them, around base's alignment."""
    base, vocabulary = experiment.base(), experiment.builder.vocabulary
    pipeline = FeaturePipeline.spliced(experiment.builder.front_end(base).dim, 0, base.cmn)

    def utterances() -> Iterator[tuple[np.ndarray, list[PhoneSegment], str]]:
        if labels:
            shards = make_shards(speech.clips, {}, 0)
            segments = ([labels.get(clip.id, []) for clip in shard.clips] for shard in shards)
        else:
            known = speech.where([all(word in vocabulary.lexicon for word in clip.words) for clip in speech.clips])
            shards, alignments = experiment.test.label(known)
            segments = (phone_segments(*pair, vocabulary.phones) for pair in zip(shards, alignments, strict=True))
        for shard, own in zip(shards, segments, strict=True):
            frames = np.split(shard.frames(pipeline), shard.bounds[1:-1])
            yield from zip(frames, own, (clip.speaker for clip in shard.clips), strict=True)

    return collect_tokens(utterances(), cap, experiment.settings.seed)


def phone_pair_study(experiment: Experiment) -> StepResult:
    """The step's value is the study. Its folder holds the training and development tokens."""
    builder, split, base, settings = experiment.builder, experiment.split, experiment.base(), experiment.settings
    config = replace(settings.phone_pairs, seed=settings.phone_pairs.seed + settings.seed)
    paths = [folder / "phones.ctm" for folder in builder.store.corpus.files.sets.values()]
    paths = paths if all(path.exists() for path in paths) else []
    sets = [builder.speech(subset, base) for subset in (split.dev_train, split.dev, split.test)]

    def make(folder: Path) -> object:
        from asrkit.phone_pairs.study import run_study  # Loads SciPy.

        log.info("Studying phone pairs")
        labels = _read_labels(paths, builder.front_end(base).frame_shift)
        caps = config.training_cap, config.test_tokens_per_class, config.test_tokens_per_class
        train, dev, test = (_phone_tokens(experiment, each, labels, cap) for each, cap in zip(sets, caps, strict=True))
        train.save(folder / "train_tokens.npz")
        dev.save(folder / "dev_tokens.npz")
        return run_study(train, dev, test, config, builder.space.jobs)

    labelling = list(map(file_digest, paths)) or [builder.model(base).key, builder.vocabulary.key]
    return builder.space.step("phone-pairs", [[each.key for each in sets], labelling, base.cmn, config], make)
