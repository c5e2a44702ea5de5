"""The utterances that a trained model is given, and the timed words that come back."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from asrkit.data.datadir import Origin, Utterance
from asrkit.decode.confidence import Token
from asrkit.decode.pieces import Pieces, cut_at_pauses, sounding_rows
from asrkit.errors import AsrkitError
from asrkit.features.extraction import batch_features
from asrkit.features.front_end import FrontEnd
from asrkit.features.mfcc import MfccConfig, fill_digital_silence
from asrkit.hmm.lattice import WordLattice
from asrkit.io.audio import AudioConfig, AudioReader, select_samples, truncation_message
from asrkit.io.audio_levels import FrameLevels, frame_levels
from asrkit.jobs import Jobs
from asrkit.model.shards import Clip
from asrkit.progress import log
from asrkit.recognizer import Recognizer

_BLOCK_SECONDS = 120.0
_CONTEXT_SECONDS = 2.0  # Read on each side of a block, for the resampler and for front ends that look around a frame.
_BATCH_UTTERANCES = 500


class Span(NamedTuple):
    """A word or a phone. Times are seconds from the start of the recording."""

    text: str
    start: float
    end: float
    confidence: float | None = None  # from recognition
    fit: float | None = None  # from alignment: near 0 is good, and lower is worse
    guessed: bool = False  # whether the lexicon lacks the word


class Alternative(NamedTuple):
    """A line of an N-best list."""

    text: str
    score: float  # the log of its odds against the best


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
    untranscribed: tuple[Span, ...] = ()  # speech that the transcript lacks; from alignment only, as is the next
    guesses: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each guessed word, with the phones that the audio chose
    alternatives: tuple[Alternative, ...] = ()  # from recognition only, if asked for, as is the next
    lattice: WordLattice | None = field(default=None, compare=False, repr=False)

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
    levels: FrameLevels | None = None  # of its audio, if that was read
    truncated: bool = False  # whether its recording is cut short
    origin: Origin | None = None  # if it was found in a folder, or named as a file

    @property
    def has_speaker(self) -> bool:
        """Whether the input says who speaks. If not, the utterance or its recording stands in for the speaker."""
        return self.origin.has_speaker if self.origin else self.utterance.speaker != self.utterance.id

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

    def sounding_rows(self, front_end: FrontEnd) -> np.ndarray:
        """The frames that are not digital silence. Among stored features, that shows as frames that are all alike."""
        if self.levels is not None:
            return sounding_rows(self.levels.is_silent, front_end.frame_shift)
        if self.coefficients is None or not len(self.coefficients):
            return np.zeros(0, int)
        repeats = np.abs(np.diff(self.coefficients, axis=0)).max(axis=1) <= 1e-6 * np.abs(self.coefficients).max()
        return sounding_rows(np.r_[repeats, False] | np.r_[False, repeats], front_end.frame_shift)

    def pieces(self, front_end: FrontEnd) -> Pieces:
        """The frames to search, cut at pauses."""
        clip, loudness = self.clip, None
        if front_end.starts_with_loudness:
            loudness = np.asarray(clip.source)[:, 0]
        elif self.levels is not None:
            loudness = self.levels.loudness
        return cut_at_pauses(clip, self.sounding_rows(front_end), front_end.frame_shift, loudness)

    def timed_result(
        self,
        front_end: FrontEnd,
        rows: np.ndarray,
        words: Iterable[Token],
        phones: Iterable[Token] = (),
        untranscribed: Iterable[Token] = (),
    ) -> Transcript:
        """A transcript with these tokens, which lie over the frames `rows`.

        A boundary lies midway between the centres of two frames.
        """
        own, words = self.utterance, list(words)
        start = own.audio.start if own.audio else own.start
        delay = max(front_end.frame_length - front_end.frame_shift, 0) / 2
        starts, ends = _frame_edges(rows, words)

        def time(frame: float) -> float:
            offset = float(frame) * front_end.frame_shift + delay if frame else 0
            return min(round(start + offset, 4), self.seconds)

        def timed(tokens: Iterable[Token]) -> tuple[Span, ...]:
            return tuple(Span(t.text, time(starts[t.begin]), time(ends[t.end - 1]), *t[3:]) for t in tokens)

        return replace(self.result(), words=timed(words), phones=timed(phones), untranscribed=timed(untranscribed))


def _frame_edges(rows: np.ndarray, words: Iterable[Token]) -> tuple[np.ndarray, np.ndarray]:
    """Where each searched frame starts and ends in its utterance, in frames.

    A word that the search drew across a stretch that was left out is fitted into the side that holds most of it.
    """
    starts, ends = rows.astype(float), rows + 1.0
    for _, begin, end, *_ in words:
        if rows[end - 1] - rows[begin] >= end - begin:
            own = rows[begin:end]
            side = max(np.split(own, np.flatnonzero(np.diff(own) > 1) + 1), key=len)
            edges = np.linspace(side[0], side[-1] + 1, len(own) + 1)
            starts[begin:end], ends[begin:end] = edges[:-1], edges[1:]
    return starts, ends


def read_coefficients_of(item: InputUtterance, front_end: FrontEnd, audio: AudioConfig) -> InputUtterance:
    """The item with its coefficients, from its audio or its feats.scp entry."""
    own, source = item.utterance, item.utterance.audio
    if source is None:
        found = batch_features([own], front_end, audio)[0] if item.coefficients is None else item.coefficients
        seconds = len(found) * front_end.frame_shift + max(front_end.frame_length - front_end.frame_shift, 0)
        return item._replace(coefficients=found, seconds=round(own.start + seconds, 6), channel=own.channel)
    with AudioReader(source, audio) as reader:
        found, loudness, is_silent = map(np.concatenate, zip(*_blocks(reader, front_end), strict=True))
        info, channel = reader.info, reader.channel_of(source)
    if isinstance(front_end, MfccConfig):
        found = fill_digital_silence(found, front_end)
    levels = FrameLevels(loudness, is_silent)
    return item._replace(
        coefficients=found, seconds=info.seconds, channel=channel, levels=levels, truncated=info.truncated
    )


def _blocks(reader: AudioReader, front_end: FrontEnd) -> Iterator[list[np.ndarray]]:
    """Coefficients and levels, block by block, so that an hour of audio takes little more memory than they do."""
    source, shift, rate = reader.source, front_end.frame_shift, front_end.sample_rate
    end = select_samples(source, reader.info, reader.config)[1] / reader.info.rate
    size, context = round(_BLOCK_SECONDS / shift), math.ceil((_CONTEXT_SECONDS + front_end.frame_length) / shift)
    first, stop = 0, -1.0
    while stop < end:
        lead = min(first, context)
        stop = min(source.start + (first + size + context) * shift, end)
        samples = reader.read(source._replace(start=min(source.start + (first - lead) * shift, stop), end=stop), rate)
        (frames,) = front_end.compute_batch([samples])
        levels = frame_levels(samples, len(frames), shift * rate, front_end.frame_length * rate)
        yield [values[lead : lead + size if stop < end else None] for values in (frames, *levels)]
        first += size


def _load(item: InputUtterance, recognizer: Recognizer, audio: AudioConfig, need_sound: bool) -> InputUtterance:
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
    if need_sound and clip.n_frames and not len(loaded.sounding_rows(recognizer.front_end)):
        return loaded._replace(error="holds only digital silence. Check the recording, and --channel.")
    return loaded


def load_inputs(
    items: Sequence[InputUtterance], recognizer: Recognizer, audio: AudioConfig, jobs: Jobs, need_sound: bool = True
) -> list[InputUtterance]:
    """The items with their coefficients, or with the error that reading them gave. Silence is one if `need_sound`."""
    # A recording's segments go together, so that it is decoded, or its command run, only once.
    order = sorted(range(len(items)), key=lambda index: items[index].utterance.recording)
    results = jobs.map(
        _load, [items[index] for index in order], recognizer=recognizer, audio=audio, need_sound=need_sound
    )
    loaded = dict(zip(order, results, strict=True))
    warn_of_truncation(loaded.values())
    return [loaded[index] for index in range(len(items))]


def warn_of_truncation(items: Iterable[InputUtterance]) -> None:
    """Name each recording that is cut short, once."""
    cut = {item.utterance.audio.path: item.seconds for item in items if item.truncated and item.utterance.audio}
    for path, seconds in cut.items():
        log.warning(truncation_message(path, seconds))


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

    def known_speaker(item: InputUtterance) -> str | None:
        return item.utterance.speaker if item.utterance.speaker in known else None

    for speaker, own in groupby(items, key=known_speaker):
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
