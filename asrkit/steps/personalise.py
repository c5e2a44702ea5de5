"""A speaker's own model, from a few of their recordings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.adapt.mllr import MllrConfig, adapt_to_speaker
from asrkit.decode.forced import Forced, force
from asrkit.decode.pieces import Pieces
from asrkit.errors import AsrkitError
from asrkit.gmm.mixtures import Gmm
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Shard
from asrkit.progress import log
from asrkit.recognizer import Recognizer
from asrkit.steps.align import NO_PATH, spell_transcripts, with_headwords
from asrkit.steps.recordings import InputUtterance, load_inputs
from asrkit.steps.transcribe import transcribe_loaded

MAX_SECONDS = 2 * 3600  # MLLR stops gaining after minutes.


def speakers_of(items: Sequence[InputUtterance], speaker: str | None) -> dict[str, list[InputUtterance]]:
    """The items of each speaker, or of the one named. Recordings with no speaker labels are all one person's."""
    if not any(item.has_speaker for item in items):
        name = speaker or "the speaker"
        return {name: [item.relabelled(speaker=name) for item in items]}
    speakers = defaultdict(list)
    for item in items:
        speakers[item.utterance.speaker].append(item)
    if speaker is None:
        return dict(speakers)
    if speaker not in speakers:
        raise AsrkitError(f"The data has no speaker {speaker}. Its speakers: {', '.join(list(speakers)[:20])}.")
    return {speaker: speakers[speaker]}


def personalise(
    recognizer: Recognizer,
    items: Sequence[InputUtterance],
    lexicon_file: Path | None,
    audio: AudioConfig,
    jobs: Jobs,
    config: MllrConfig = MllrConfig(),
    language: str | None = None,
) -> Recognizer:
    """Adapt to one speaker's items. A system that adapts its frames goes on doing so, from this speaker's transform."""
    speaker = items[0].utterance.speaker
    if any(item.utterance.words is None for item in items):
        config = config.unsupervised()
    loaded = _with_transcripts(load_inputs(items, recognizer, audio, jobs), recognizer, jobs)
    spelled = spell_transcripts(loaded, recognizer, lexicon_file, language)
    loaded, lexicon = with_headwords(loaded, spelled)
    for item in loaded:
        if item.error:
            log.warning(f"Left out {item.utterance.id}: {item.error}")
    clips = [item.clip for item in loaded if not item.error]
    if unknown := sorted({word.headword for clip in clips for word in spelled[clip.id] if word.is_unknown}):
        log.warning(f"Guessing the phones of {len(unknown)} unknown word(s), such as {unknown[0]}. See --lexicon.")
    if sum(clip.n_frames for clip in clips) * recognizer.front_end.frame_shift > MAX_SECONDS:
        raise AsrkitError(f"{speaker} has over two hours of audio. Give less: a few minutes are enough.")
    if clips:
        adaptation = recognizer.adaptation and replace(recognizer.adaptation, per_speaker=True)
        cut = [item.pieces(recognizer.front_end) for item in loaded if not item.error]
        forced = _force_transcribed(Shard(clips, lexicon), recognizer.model, adaptation, cut)
        for index in np.flatnonzero(forced.alignment.scores == -np.inf):
            log.warning(f"Left out {clips[index].id}: {NO_PATH}")
        clips = [clip for clip, score in zip(clips, forced.alignment.scores, strict=True) if score > -np.inf]
    if not (words := sum(len(clip.words) for clip in clips)):
        raise AsrkitError(f"No word of {speaker} could be aligned. Check the recordings and their transcripts.")
    log.info(f"Adapting to {words} word(s) of {speaker} in {len(clips)} utterance(s).")
    model = _with_transform(forced, adaptation) if adaptation else forced.model
    shards = [Shard(forced.pieces.clips, {}, resident=True)]
    unadapted, model = model, adapt_to_speaker(shards, model, config, [forced.alignment]).apply(model)
    if np.array_equal(model.gmm.means, unadapted.gmm.means):
        log.warning(f"The words of {speaker} have too few different phones for MLLR. Record 20 or more varied words.")
    kept = recognizer.adaptation and replace(recognizer.adaptation, model=model)
    return replace(recognizer, model=model, adaptation=kept, speakers=None)


def _force_transcribed(
    shard: Shard, model: AcousticModel, adaptation: FrameAdaptation | None, cut: list[Pieces]
) -> Forced:
    """Align again without any untranscribed speech, which would count in the mean that is removed from the rest."""
    forced = force(shard, model, adaptation, cut)
    kept = [
        pieces.keeping(aligned.labels >= 0) if aligned.labels.min() < 0 <= aligned.labels.max() else pieces
        for pieces, aligned in zip(cut, forced.clips, strict=True)
    ]
    if left_out := sum(old is not new for old, new in zip(cut, kept, strict=True)):
        log.info(f"Passing over speech that the transcripts lack, in {left_out} utterance(s).")
        return force(shard, model, adaptation, kept)
    return forced


def _with_transcripts(items: list[InputUtterance], recognizer: Recognizer, jobs: Jobs) -> list[InputUtterance]:
    bare = [item for item in items if item.utterance.words is None and not item.error]
    if not bare:
        return items
    log.info(f"{len(bare)} utterance(s) have no transcript, so the model adapts to what it hears, which gains less.")
    results = transcribe_loaded(bare, recognizer, recognizer.decoder, jobs)
    hypotheses = {result.id: tuple(result.text.split()) for result in results}
    return [item.relabelled(words=hypotheses.get(item.utterance.id, item.utterance.words)) for item in items]


def _with_transform(forced: Forced, adaptation: FrameAdaptation) -> AcousticModel:
    """The speaker-adaptive model with this speaker's y = Ax + b built in: A joins the pipeline, and b the means."""
    (matrix,) = adapt_shard(forced.pieces, forced.alignment, adaptation).transforms.matrices  # type: ignore[union-attr]
    model, gmm = adaptation.model, adaptation.model.gmm
    moved = Gmm(gmm.starts, gmm.weights, gmm.means - matrix[:, -1], gmm.variances)
    return replace(model, pipeline=model.pipeline.then(matrix[:, :-1]), gmm=moved)
