"""Find everything that is wrong with a corpus in one pass."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asrkit.data.datadir import Scan, Utterance
from asrkit.data.faults import RESERVED_WORDS, Fault, Unread
from asrkit.data.folder import scan_corpus
from asrkit.data.stored_features import read_stored_features
from asrkit.errors import AsrkitError
from asrkit.io.audio import (
    DEFAULT_AUDIO,
    AudioConfig,
    AudioReader,
    AudioSource,
    check_rate,
    select_samples,
    truncation_message,
)
from asrkit.jobs import Jobs
from asrkit.progress import progress

MAX_TRAINING_MINUTES = 30  # Of one utterance.
SHARD_RECORDINGS = 256
MIN_SECONDS = 0.025  # One frame.

# A recording's id, and the source of each of its utterances by id.
Recording = tuple[str, dict[str, AudioSource]]
# The table and the key in it that a fault belongs to.
Finding = tuple[str, str, Fault]


def find_faults(
    path: Path,
    *,
    sample_rate: int = 16000,
    config: AudioConfig = DEFAULT_AUDIO,
    need_text: bool = True,
    decode: bool = False,
    jobs: Jobs | None = None,
) -> list[Fault]:
    """List the faults of a data directory or a folder of audio. `faults.raise_fatal` turns them into an error.

    WAV and FLAC files are not read through, unless `decode` is set.
    """
    scan = scan_corpus(Path(path), config, need_text=need_text)
    return check_scan(scan, sample_rate=sample_rate, config=config, decode=decode, jobs=jobs)


def check_scan(
    scan: Scan,
    *,
    sample_rate: int,
    config: AudioConfig,
    decode: bool = False,
    training: bool = False,
    jobs: Jobs | None = None,
) -> list[Fault]:
    """`find_faults` for a corpus that `scan_corpus` has already read.

    An utterance that is too long to train on is an error if the corpus is for `training`, and a warning if not.
    """
    findings = list(_check_transcripts(scan.utterances))
    if decode or training:
        findings += _check_stored_features(scan, config, training)
    by_recording: dict[str, dict[str, AudioSource]] = {}
    for utterance in scan.utterances:
        if utterance.audio:
            by_recording.setdefault(utterance.recording, {})[utterance.id] = utterance.audio
    recordings = list(by_recording.items())
    shards = [recordings[first : first + SHARD_RECORDINGS] for first in range(0, len(recordings), SHARD_RECORDINGS)]
    results = (jobs or Jobs()).map(
        _check_shard, shards, sample_rate=sample_rate, config=config, decode=decode, training=training
    )
    notes: Counter[str] = Counter()
    for shard_findings, shard_notes in progress(results, "Checking audio", len(shards)):
        findings += shard_findings
        notes += shard_notes
    faults = list(scan.faults)
    for table, key, fault in findings:
        place = scan.place(table, key)
        faults.append(fault._replace(message=f"{place}: {fault.message}") if place else fault)
    faults.sort(key=lambda fault: not isinstance(fault, Unread))
    return faults + [Fault(f"{count} recording(s) {note}", fatal=False) for note, count in sorted(notes.items())]


def _check_transcripts(utterances: list[Utterance]) -> Iterator[Finding]:
    for key, _, words, *_ in utterances:
        if words == ():
            yield "text", key, Fault(f"{key} has no words. Add them, unless it is silent.", fatal=False)
        elif words and (reserved := RESERVED_WORDS.intersection(words)):
            yield "text", key, Fault(f"{' '.join(sorted(reserved))}: reserved for the grammar. Leave only the words.")


def _check_stored_features(scan: Scan, config: AudioConfig, training: bool) -> Iterator[Finding]:
    dim = 0
    for utterance in scan.utterances:
        if not utterance.features:
            continue
        key = utterance.id
        try:
            frames, columns = read_stored_features(utterance, config.allow_pipes).shape
        except AsrkitError as error:
            yield "feats.scp", key, Fault(str(error))
            continue
        if frames * scan.frame_shift > 60 * MAX_TRAINING_MINUTES:
            yield "feats.scp", key, _too_long_to_train(key, frames * scan.frame_shift, training)
        if frames and not dim:
            dim = columns
        if frames and columns != dim:
            yield "feats.scp", key, Fault(f"{key} has {columns} columns, and others {dim}. Extract all in one way.")


def _too_long_to_train(subject: str, seconds: float, training: bool) -> Fault:
    message = f"{subject} lasts {seconds / 60:.1f} minutes, and training takes at most {MAX_TRAINING_MINUTES}."
    return Fault(f"{message} Cut it into `segments`.", fatal=training)


def _check_shard(
    recordings: list[Recording], sample_rate: int, config: AudioConfig, decode: bool, training: bool
) -> tuple[list[Finding], Counter[str]]:
    """Return the faults, and a count of the recordings that each remark applies to."""
    findings: list[Finding] = []
    notes: Counter[str] = Counter()
    for recording, sources in recordings:
        source = next(iter(sources.values()))
        try:
            with AudioReader(source, config) as reader:
                info = reader.info
                if info.truncated:
                    findings.append(
                        ("wav.scp", recording, Unread(truncation_message(source.path, info.seconds), fatal=False))
                    )
                findings += _check_utterances(sources, reader, decode, training)
                check_rate(source, info, sample_rate, config)
                is_chosen = info.channels > 1 and config.channel is None and source.channel is None
                channel = reader.channel_of(source)
        except AsrkitError as error:
            findings.append(("wav.scp", recording, Fault(str(error))))
            continue
        if info.rate != sample_rate:
            notes[f"at {info.rate} Hz will be resampled to {sample_rate} Hz."] += 1
        if is_chosen and channel:
            notes[f"have no speech on the first channel, and will use channel {channel}. --channel picks another."] += 1
        elif is_chosen:
            notes["with several channels will use the first. --channel picks another."] += 1
    return findings, notes


def _check_utterances(
    sources: dict[str, AudioSource], reader: AudioReader, decode: bool, training: bool
) -> Iterator[Finding]:
    for key, source in sources.items():
        subject = f"{source.path}: the audio of {key}"
        try:
            first, last = select_samples(source, reader.info, reader.config)
            seconds = (last - first) / reader.info.rate
            if seconds > 60 * MAX_TRAINING_MINUTES:
                yield "segments", key, _too_long_to_train(subject, seconds, training)
            if seconds < MIN_SECONDS:
                yield (
                    "segments",
                    key,
                    Fault(f"{subject} is too short for one frame. Replace it, or leave it out.", False),
                )
            elif decode:
                channel = reader.channel_of(source)
                if not sum(np.count_nonzero(block[:, channel]) for block in reader.blocks(first, last)):
                    yield "segments", key, Fault(f"{subject} is all zeros. Check the recording and the channel.", False)
        except AsrkitError as error:
            yield "segments", key, Fault(str(error))
