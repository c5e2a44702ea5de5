"""MLLR for new speakers: from transcribed enrolment words, or from a first recognition."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

from asrkit.adapt.frames import FrameAdaptation
from asrkit.adapt.mllr import MllrConfig, MllrTransform, adapt_to_speaker
from asrkit.corpus.speech import Speech
from asrkit.decode.decoder import DecodeConfig, Decoder
from asrkit.io.files import write_text
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.progress import progress
from asrkit.recognizer import recognise_shard, save_speakers, speaker_adapted
from asrkit.training.frame_adaptation import adapted_to_transcripts
from asrkit.training.recognition import (
    HYPOTHESES_FILE,
    ModelInLanguage,
    Transcripts,
    blind_shards,
    format_transcripts,
    shard_hypotheses,
)
from asrkit.training.training_set import Workspace
from asrkit.workdir.digests import digest
from asrkit.workdir.steps import StepResult

SPEAKERS_FILE = "speakers.npz"
_CROSS_ENROLMENT_PARTS = 5


class Enrolment(NamedTuple):
    """Some of a speaker's clips to recognise, and the transcribed ones to adapt to first. None means unsupervised."""

    speaker: str
    tested: Sequence[Clip]
    transcribed: Sequence[Clip] | None

    @property
    def words(self) -> list[str]:
        return [word for clip in self.transcribed or () for word in clip.words]


class EnrolmentPlan(NamedTuple):
    """Enrolments that between them test each clip of a set once."""

    enrolments: Sequence[Enrolment]
    key: str


def by_speaker(clips: Sequence[Clip]) -> dict[str, list[Clip]]:
    ordered = sorted(clips, key=lambda clip: clip.speaker)
    return {speaker: list(own) for speaker, own in groupby(ordered, key=lambda clip: clip.speaker)}


def unsupervised_plan(tested: Speech) -> EnrolmentPlan:
    enrolments = [Enrolment(speaker, own, None) for speaker, own in by_speaker(tested.clips).items()]
    return EnrolmentPlan(enrolments, tested.audio_key)


def supervised_plan(tested: Speech, available: Speech, words: int, seed: int) -> EnrolmentPlan:
    """Each speaker enrols on up to this many of their available words. A smaller set is the start of a larger one."""
    pools = by_speaker(available.clips)
    enrolments = [
        Enrolment(speaker, own, _first_words(_enrolment_order(pools.get(speaker, []), seed), words))
        for speaker, own in by_speaker(tested.clips).items()
    ]
    return _plan(enrolments, [tested.audio_key, available.key])


def cross_enrolment_plan(tested: Speech, words: int, seed: int) -> EnrolmentPlan:
    """Each fifth of a speaker's clips is tested after enrolment on the others."""
    enrolments = []
    for speaker, own in by_speaker(tested.clips).items():
        for part in range(min(_CROSS_ENROLMENT_PARTS, len(own))):
            others = [clip for index, clip in enumerate(own) if index % _CROSS_ENROLMENT_PARTS != part]
            transcribed = _first_words(_enrolment_order(others, seed), words)
            enrolments.append(Enrolment(speaker, own[part::_CROSS_ENROLMENT_PARTS], transcribed))
    return _plan(enrolments, tested.key)


def _plan(enrolments: list[Enrolment], sources: object) -> EnrolmentPlan:
    chosen = [[clip.id for clip in each.transcribed or ()] for each in enrolments]
    return EnrolmentPlan(enrolments, digest([sources, chosen]))


def _enrolment_order(clips: Sequence[Clip], seed: int) -> list[Clip]:
    """One speaker's clips in a seeded order in which each transcript occurs once before any occurs again."""
    seen: Counter[tuple[str, ...]] = Counter()
    ranked = []
    for position, clip in enumerate(sorted(clips, key=lambda c: hashlib.sha256(f"{seed} {c.id}".encode()).digest())):
        ranked.append((seen[clip.words], position, clip))
        seen[clip.words] += 1
    return [clip for *_, clip in sorted(ranked)]


def _first_words(ordered: Sequence[Clip], count: int) -> list[Clip]:
    """The leading clips that hold at most `count` words; at least one clip."""
    totals = accumulate(len(clip.words) for clip in ordered)
    return list(ordered[: max(1, sum(total <= count for total in totals))])


def _adapt_and_recognise(
    tested: list[Shard],
    transcribed: list[Shard] | None,
    model: AcousticModel,
    adaptation: FrameAdaptation | None,
    decoder: Decoder,
    decode: DecodeConfig,
    config: MllrConfig,
) -> tuple[MllrTransform, Transcripts]:
    last_pass = adaptation.model if adaptation else model
    if transcribed is None:
        first = [recognise_shard(shard, model, decoder, decode, adaptation) for shard in tested]
        alignments = [each.decoding.alignment for each in first]
        transform = adapt_to_speaker([each.shard for each in first], last_pass, config.unsupervised(), alignments)
    elif transcribed:
        if adaptation:
            transcribed = [adapted_to_transcripts(shard, model, adaptation) for shard in transcribed]
        transform = adapt_to_speaker(transcribed, last_pass, config)
    else:
        transform = MllrTransform.identity(last_pass.gmm)
    hypotheses: Transcripts = {}
    model, adaptation = speaker_adapted(model, adaptation, transform)
    for shard in tested:
        hypotheses |= shard_hypotheses(shard, model, adaptation, decoder, decode)
    return transform, hypotheses


def decode_enrolled(
    space: Workspace, name: str, model: ModelInLanguage, plan: EnrolmentPlan, decode: DecodeConfig, config: MllrConfig
) -> StepResult:
    """Adapt and recognise, as a step. It also stores each speaker's transform: of several, the first."""

    def make(folder: Path) -> None:
        space.announce(f"Adapting and decoding: {name}")
        recognizer, lexicon = model.load(), model.word_lexicon()
        tested = [blind_shards(each.tested) for each in plan.enrolments]
        transcribed = [None if e.transcribed is None else make_shards(e.transcribed, lexicon) for e in plan.enrolments]
        system = {"model": recognizer.model, "adaptation": recognizer.adaptation, "decoder": recognizer.decoder}
        results = space.jobs.map(_adapt_and_recognise, tested, transcribed, decode=decode, config=config, **system)
        transforms: dict[str, MllrTransform] = {}
        hypotheses: Transcripts = {}
        for enrolment, (transform, found) in zip(plan.enrolments, progress(results, "MLLR", len(tested)), strict=True):
            transforms.setdefault(enrolment.speaker, transform)
            hypotheses |= found
        save_speakers(folder / SPEAKERS_FILE, transforms)
        write_text(folder / HYPOTHESES_FILE, format_transcripts(hypotheses, "\t"))

    return space.step(f"decode-{name}", [model.key, model.vocabulary.key, plan.key, decode, config], make)
