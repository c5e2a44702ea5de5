"""Stage 5 for MLLR: a transform for each test speaker, from enrolment words or from a first recognition."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from asrkit.adapt.mllr import MllrConfig, MllrTransform, adapt_to_speaker
from asrkit.decode.decoder import DecodeConfig, Decoder, decode_shard
from asrkit.jobs import Jobs
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.progress import progress
from asrkit.recognizer import Recognizer, save_speakers
from asrkit.steps.recognise import blind_shards, recognizer_of
from asrkit.steps.splits import Split, enrolment_order, first_words
from asrkit.steps.task import Task, Transcripts
from asrkit.steps.trainer import load_model
from asrkit.steps.work import Done

SPEAKERS_FILE = "speakers.npz"


def by_speaker(clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    ordered = sorted(clips, key=lambda clip: clip.speaker)
    return {speaker: list(own) for speaker, own in groupby(ordered, key=lambda clip: clip.speaker)}


def enrolment_sets(split: Split, words: int) -> dict[str, list[Clip]]:
    """Each test speaker's enrolment clips. A smaller set is the start of a larger one."""
    settings, lexicon, speakers = split.corpus.settings, split.corpus.lexicon, split.test.speakers
    usable = [
        clip
        for clip in split.enrolment.clips
        if clip.speaker in speakers
        and (settings.corpus.unknown_words == "map" or all(w in lexicon for w in clip.words))
    ]
    return {
        speaker: first_words(enrolment_order(own, settings.seed), words) for speaker, own in by_speaker(usable).items()
    }


def supervised(split: Split, task: Task, words: int) -> Done:
    """The step's value is the mean number of words that a speaker really had."""
    trainer, config = task.trainer, task.trainer.settings.mllr

    def make(folder: Path) -> float:
        trainer.announce(f"Adapting to {words} words a speaker")
        model, sets = load_model(trainer.base), enrolment_sets(split, words)
        shards = [make_shards(clips, split.corpus.lexicon) for clips in sets.values()]
        transforms = dict(
            zip(sets, trainer.jobs.map(adapt_to_speaker, shards, model=model, config=config), strict=True)
        )
        identity = MllrTransform.identity(model.gmm)
        save_speakers(
            folder / SPEAKERS_FILE, {name: transforms.get(name, identity) for name in sorted(split.test.speakers)}
        )
        return sum(len(clip.words) for clips in sets.values() for clip in clips) / len(sets)

    inputs = [trainer.base.key, split.enrolment.key, sorted(split.test.speakers), split.corpus.lexicon_key, config]
    return trainer.step(5, f"train/mllr-{words}", [*inputs, trainer.settings.corpus.unknown_words], make)


def _adapt_to_hypotheses(
    shards: list[Shard],
    model: AcousticModel,
    decoder: Decoder,
    decode: DecodeConfig,
    config: MllrConfig,
) -> MllrTransform:
    alignments = [decode_shard(shard, model, decoder, decode).alignment for shard in shards]
    return adapt_to_speaker(shards, model, config.unsupervised(), alignments)


def unsupervised(test: Sequence[Clip], test_key: str, task: Task, decode: DecodeConfig) -> Done:
    """Adapt to what base hears in each speaker's test audio."""
    trainer, config = task.trainer, task.trainer.settings.mllr

    def make(folder: Path) -> None:
        trainer.announce("Adapting without transcripts")
        base, speakers = recognizer_of(trainer.base, task.scored, task, decode), by_speaker(test)
        shared = {"model": base.model, "decoder": base.decoder, "decode": decode, "config": config}
        transforms = trainer.jobs.map(_adapt_to_hypotheses, [blind_shards(own) for own in speakers.values()], **shared)
        save_speakers(
            folder / SPEAKERS_FILE, dict(zip(speakers, progress(transforms, "MLLR", len(speakers)), strict=True))
        )

    return trainer.step(
        5, "train/mllr-unsupervised", [trainer.base.key, test_key, task.scored.key, decode, config], make
    )


def _speaker_hypotheses(
    shards: list[Shard], transform: MllrTransform, model: AcousticModel, decoder: Decoder, config: DecodeConfig
) -> Transcripts:
    adapted = transform.apply(model)
    heard = (words for shard in shards for words in decode_shard(shard, adapted, decoder, config).words)
    return dict(zip((clip.id for shard in shards for clip in shard.clips), heard, strict=True))


def recognise_adapted(recognizer: Recognizer, clips: Sequence[Clip], jobs: Jobs) -> Transcripts:
    """Each clip's words, under its speaker's transform."""
    speakers, transforms = by_speaker(clips), recognizer.speakers or {}
    columns = [blind_shards(own) for own in speakers.values()], [transforms[speaker] for speaker in speakers]
    results = jobs.map(
        _speaker_hypotheses, *columns, model=recognizer.model, decoder=recognizer.decoder, config=recognizer.decode
    )
    return {key: words for result in progress(results, "decoding", len(speakers)) for key, words in result.items()}
