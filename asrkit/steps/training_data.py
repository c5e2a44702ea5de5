"""Making a user's corpus fit to train on: without its faulty files, and with long recordings cut at pauses."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from asrkit.data.datadir import Utterance
from asrkit.data.faults import MAX_LISTED, RESERVED_WORDS
from asrkit.data.folder import scan_corpus
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig, AudioReader, select_samples
from asrkit.jobs import Jobs
from asrkit.progress import log, progress
from asrkit.steps.inputs import inputs_of
from asrkit.steps.recordings import InputUtterance, Span, Transcript

LOWEST_RATE = 8000
_MIN_PIECE_SECONDS, _MAX_PIECE_SECONDS = 5.0, 20.0
_PAUSE_SECONDS, _LONG_PAUSE_SECONDS, _MARGIN_SECONDS = 0.2, 1.0, 0.25


class TrainingInputs(NamedTuple):
    """A corpus's utterances, of which some may be at fault."""

    items: list[InputUtterance]
    frame_shift: float  # of stored features


class Readable(NamedTuple):
    """An utterance that can be trained on. Stored features have neither a rate nor a known length."""

    utterance: Utterance
    rate: int = 0
    seconds: float = 0.0


def read_training_inputs(path: Path, audio: AudioConfig) -> TrainingInputs:
    scan = scan_corpus(path, audio, need_text=False)
    return TrainingInputs(inputs_of(scan), scan.frame_shift)


def readable(items: Sequence[InputUtterance], audio: AudioConfig, jobs: Jobs) -> list[Readable]:
    """The utterances that have a transcript and audio that can be read to its end. The others are named."""
    items = sorted(items, key=lambda item: item.utterance.recording)
    results = list(progress(jobs.map(_read_through, items, audio=audio), "Checking audio", len(items)))
    faults = [f"{item.utterance.id}: {why}" for item, why in zip(items, results, strict=True) if isinstance(why, str)]
    listed = "".join(f"\n  {fault}" for fault in faults[:MAX_LISTED])
    if len(faults) == len(items):
        raise AsrkitError(f"No utterance can be trained on:{listed}")
    if faults:
        log.warning(f"Training without {len(faults)} of {len(items)} utterance(s):{listed}")
    return [result for result in results if isinstance(result, Readable)]


def _read_through(item: InputUtterance, audio: AudioConfig) -> Readable | str:
    """The utterance, or why it is unusable."""
    own = item.utterance
    if item.error or own.words is None:
        return item.error or "has no transcript. Write one in a .txt or .lab file of the same name."
    if reserved := RESERVED_WORDS.intersection(own.words):
        return f"has {min(reserved)}, which is reserved for the grammar. Leave only the words."
    if own.audio is None:
        return Readable(own)
    try:
        with AudioReader(own.audio, audio) as reader:
            first, last = select_samples(own.audio, reader.info, audio)
            channel, rate = reader.channel_of(own.audio), reader.info.rate
            has_sound = [block[:, channel].any() for block in reader.blocks(first, last)]
    except AsrkitError as error:
        return str(error)
    if not any(has_sound):
        return "holds only digital silence. Check the recording, and --channel."
    if rate < LOWEST_RATE and not audio.allow_upsampling:
        return f"is sampled at {rate} Hz, which has lost much of speech. To use it anyway, add --allow-upsampling."
    return Readable(own, rate, (last - first) / rate)


def cut_by_alignment(whole: Utterance, aligned: Transcript) -> Iterator[Utterance]:
    """Pieces as long as sentences, without long pauses and untranscribed speech."""
    assert whole.audio
    spans = sorted([*aligned.words, *aligned.untranscribed], key=lambda span: span.start)
    untranscribed = set(aligned.untranscribed)
    ends = [whole.audio.start, *(span.end for span in spans)]
    starts = [*(span.start for span in spans), min(whole.audio.end or aligned.seconds, aligned.seconds)]
    pauses = [max(start - end, 0) for end, start in zip(ends, starts, strict=True)]
    first = 0
    for index, span in enumerate(spans):
        after = index + 1
        if span in untranscribed:
            first = after
        elif after == len(spans) or spans[after] in untranscribed or _ends_piece(spans[first], span, pauses[after]):
            start = spans[first].start - min(pauses[first] / 2, _MARGIN_SECONDS)
            end = span.end + min(pauses[after] / 2, _MARGIN_SECONDS)
            words = tuple(word for each in spans[first:after] for word in each.text.split())
            source = whole.audio._replace(start=start, end=end)
            yield whole._replace(id=f"{whole.id}@{first:06d}", words=words, audio=source)
            first = after


def _ends_piece(first: Span, last: Span, pause: float) -> bool:
    seconds = last.end - first.start
    if pause >= _LONG_PAUSE_SECONDS or seconds >= _MAX_PIECE_SECONDS:
        return True
    return pause >= _PAUSE_SECONDS and seconds >= _MIN_PIECE_SECONDS
