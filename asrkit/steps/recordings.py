"""What a trained model is given to hear, and the timed words that come back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrkit.data.datadir import Utterance
from asrkit.data.faults import MAX_LISTED, raise_fatal
from asrkit.data.folder import scan_corpus, unique_id
from asrkit.decode.confidence import Token
from asrkit.decode.pieces import Pieces, cut_at_pauses
from asrkit.errors import AsrkitError
from asrkit.features.extraction import batch_features
from asrkit.features.front_end import FrontEnd
from asrkit.features.mfcc import MfccConfig, fill_digital_silence
from asrkit.io.audio import AudioConfig, AudioSource, audio_info, select_samples
from asrkit.jobs import Jobs
from asrkit.model.shards import Clip
from asrkit.progress import log
from asrkit.recognizer import Recognizer

_BLOCK_FRAMES, _OVERLAP_FRAMES = 12_000, 10  # The overlap hides the resampler's edges.
_BATCH_UTTERANCES = 500


class Span(NamedTuple):
    """A word or a phone. Times are seconds from the start of the recording."""

    text: str
    start: float
    end: float
    confidence: float | None = None


@dataclass(frozen=True)
class Transcript:
    """The result for one utterance. If it failed, `error` says why and there are no words."""

    id: str
    speaker: str
    recording: str
    channel: int  # counted from 0
    seconds: float  # of the whole recording
    words: tuple[Span, ...] = ()
    phones: tuple[Span, ...] = ()  # from alignment only, as are the next two
    score: float | None = None
    unknown: tuple[str, ...] = ()
    error: str | None = None

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


class InputUtterance(NamedTuple):
    """An utterance with, once it is loaded, its coefficients or the reason that it has none."""

    utterance: Utterance
    coefficients: np.ndarray | None = None
    seconds: float = 0.0  # of the whole recording
    channel: int = 0
    error: str | None = None

    @property
    def clip(self) -> Clip:
        key, speaker, words, *_ = self.utterance
        return Clip.of(key, np.zeros((0, 0)) if self.coefficients is None else self.coefficients, words or (), speaker)

    def relabelled(self, **fields: object) -> "InputUtterance":
        """With other values for fields of its utterance."""
        return self._replace(utterance=self.utterance._replace(**fields))  # type: ignore[arg-type]

    def result(self) -> Transcript:
        """A transcript with no words yet."""
        own = self.utterance
        return Transcript(own.id, own.speaker, own.recording, self.channel, self.seconds, error=self.error)

    def pieces(self, front_end: FrontEnd) -> Pieces:
        """The frames to search, cut at pauses."""
        return cut_at_pauses(self.clip, front_end.starts_with_loudness)

    def timed_result(
        self, front_end: FrontEnd, rows: np.ndarray, words: Iterable[Token], phones: Iterable[Token] = ()
    ) -> Transcript:
        """A transcript with these tokens, which lie over the frames `rows`."""
        return replace(
            self.result(), words=self._timed(words, rows, front_end), phones=self._timed(phones, rows, front_end)
        )

    def _timed(self, tokens: Iterable[Token], rows: np.ndarray, front_end: FrontEnd) -> tuple[Span, ...]:
        """Tokens over the frames `rows`, in seconds. A boundary lies midway between the centres of two frames."""
        source = self.utterance.audio
        start, delay = source.start if source else 0.0, (front_end.frame_length - front_end.frame_shift) / 2

        def time(frame: int) -> float:
            offset = int(frame) * front_end.frame_shift + delay if frame else 0
            return min(round(start + offset, 4), self.seconds)

        return tuple(Span(text, time(rows[a]), time(rows[b - 1] + 1), sure) for text, a, b, sure in tokens)


def read_inputs(paths: Sequence[Path], audio: AudioConfig, uses_text: bool) -> list[InputUtterance]:
    """The utterances of audio files, folders and data directories. One without audio fails alone."""
    items: list[InputUtterance] = []
    ids: set[str] = set()
    for path in paths:
        if path.is_dir():
            utterances = _scan(path, audio, uses_text)
        else:
            key = unique_id(path.stem, set())
            utterances = [Utterance(key, key, None, AudioSource(str(path)), None, key)]
        for own in utterances:
            if own.id in ids:
                key = unique_id(own.id, ids)
                log.info(f"{path}: the id {own.id} is taken, so this one is {key}.")
                speaker, recording = (key if name == own.id else name for name in (own.speaker, own.recording))
                own = own._replace(id=key, speaker=speaker, recording=recording)
            ids.add(own.id)
            missing = f"its entry in {path} names nothing that can be read. `asrkit validate` says why."
            items.append(InputUtterance(own, error=None if own.audio or own.features else missing))
    return items


def _scan(path: Path, audio: AudioConfig, uses_text: bool) -> list[Utterance]:
    utterances, faults, _ = scan_corpus(path, need_text=False, allow_pipes=audio.allow_pipes)
    fatal, lost = [fault for fault in faults if fault.fatal], sum(not (u.audio or u.features) for u in utterances)
    # Faults beyond those of lost audio may have damaged a transcript.
    if lost == len(utterances) or (uses_text and len(fatal) > lost):
        raise_fatal(fatal)
    for fault in fatal[:MAX_LISTED]:
        log.warning(fault.message)
    return sorted(utterances, key=lambda own: (own.speaker, own.id))


def read_coefficients_of(item: InputUtterance, front_end: FrontEnd, audio: AudioConfig) -> InputUtterance:
    """Audio is read in blocks, so that an hour of it takes little more memory than its coefficients."""
    utterance, source = item.utterance, item.utterance.audio
    if source is None:
        found = batch_features([utterance], front_end, audio)[0] if item.coefficients is None else item.coefficients
        seconds = len(found) * front_end.frame_shift + max(front_end.frame_length - front_end.frame_shift, 0)
        return item._replace(coefficients=found, seconds=round(seconds, 6))
    info = audio_info(source, audio)
    if info.truncated:
        log.warning(f"{source.path}: shorter than its header says. Using the {info.seconds:.2f} s that are there.")
    _, last, channel = select_samples(source, info, audio)
    shift, end = front_end.frame_shift, last / info.rate
    blocks: list[np.ndarray] = []
    stop = -1.0
    while stop < end:
        first = len(blocks) * _BLOCK_FRAMES
        lead = min(first, _OVERLAP_FRAMES)
        stop = min(source.start + (first + _BLOCK_FRAMES + _OVERLAP_FRAMES) * shift, end)
        part = source._replace(start=min(source.start + (first - lead) * shift, stop), end=stop)
        block = batch_features([utterance._replace(audio=part)], front_end, audio)[0][lead:]
        blocks.append(block[:_BLOCK_FRAMES] if stop < end else block)
    found = np.concatenate(blocks)
    if isinstance(front_end, MfccConfig):
        found = fill_digital_silence(found, front_end)
    return item._replace(coefficients=found, seconds=info.seconds, channel=channel)


def _load(item: InputUtterance, recognizer: Recognizer, audio: AudioConfig) -> InputUtterance:
    if item.error:
        return item
    try:
        loaded = read_coefficients_of(item, recognizer.front_end, audio)
    except AsrkitError as error:
        return item._replace(error=str(error))
    clip, dim = loaded.clip, recognizer.model.pipeline.input_dim
    if clip.n_frames and (clip.dim != dim or not np.isfinite(np.asarray(clip.source)).all()):
        return item._replace(
            error=f"has {clip.dim} coefficients a frame, and the model takes {dim} finite ones. Use the front end "
            "that it was trained with."
        )
    return loaded


def load_inputs(
    items: Sequence[InputUtterance], recognizer: Recognizer, audio: AudioConfig, jobs: Jobs
) -> list[InputUtterance]:
    """The items with their coefficients, or with the error that reading them gave."""
    return list(jobs.map(_load, items, recognizer=recognizer, audio=audio))


def batches(items: Sequence[InputUtterance]) -> Iterator[list[InputUtterance]]:
    """A few hundred items at a time, in order. Neighbours of one speaker stay together, for its mean and transform."""
    batch: list[InputUtterance] = []
    for _, own in groupby(items, key=lambda item: item.utterance.speaker):
        batch += own
        if len(batch) >= _BATCH_UTTERANCES:
            yield batch
            batch = []
    if batch:
        yield batch


def by_recognizer(
    items: Sequence[InputUtterance], recognizer: Recognizer
) -> Iterator[tuple[Recognizer, list[InputUtterance]]]:
    """Runs of items, each with the recognizer that suits it: a speaker with an MLLR transform gets that."""
    known = recognizer.speakers or {}
    for speaker, own in groupby(items, key=lambda item: item.utterance.speaker * (item.utterance.speaker in known)):
        yield recognizer.for_speaker(speaker) if speaker else recognizer, list(own)


def choose_speaker(recognizer: Recognizer, speaker: str | None, items: Sequence[InputUtterance]) -> Recognizer:
    """The recognizer for a speaker, if one is named. Otherwise warn of speakers that an MLLR model does not know."""
    if speaker is not None:
        return recognizer.for_speaker(speaker)
    if recognizer.speakers and (new := {item.utterance.speaker for item in items} - recognizer.speakers.keys()):
        log.warning(
            f"The model has no transform for {len(new)} speaker(s), such as {min(new)}, and hears them unadapted. "
            f"Name one with --speaker, such as {min(recognizer.speakers)}."
        )
    return recognizer
