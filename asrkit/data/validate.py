"""Find everything that is wrong with a corpus in one pass."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from asrkit.data.datadir import Scan, Utterance
from asrkit.data.faults import RESERVED_WORDS, Fault
from asrkit.data.folder import scan_corpus
from asrkit.errors import AsrkitError
from asrkit.io.audio import (
    DEFAULT_AUDIO,
    AudioConfig,
    AudioInfo,
    AudioSource,
    audio_info,
    check_rate,
    read_audio,
    select_samples,
)
from asrkit.jobs import Jobs
from asrkit.progress import progress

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

    Only the headers of audio files are read, unless `decode` is set.
    """
    scan = scan_corpus(Path(path), need_text=need_text, allow_pipes=config.allow_pipes)
    return check_scan(scan, sample_rate=sample_rate, config=config, decode=decode, jobs=jobs)


def check_scan(
    scan: Scan, *, sample_rate: int, config: AudioConfig, decode: bool = False, jobs: Jobs | None = None
) -> list[Fault]:
    """`find_faults` for a corpus that `scan_corpus` has already read."""
    findings = list(_check_transcripts(scan.utterances))
    by_recording: dict[str, dict[str, AudioSource]] = {}
    for utterance in scan.utterances:
        if utterance.audio:
            by_recording.setdefault(utterance.recording, {})[utterance.id] = utterance.audio
    recordings = list(by_recording.items())
    shards = [recordings[first : first + SHARD_RECORDINGS] for first in range(0, len(recordings), SHARD_RECORDINGS)]
    results = (jobs or Jobs()).map(_check_shard, shards, sample_rate=sample_rate, config=config, decode=decode)
    notes: Counter[str] = Counter()
    for shard_findings, shard_notes in progress(results, "Checking audio", len(shards)):
        findings += shard_findings
        notes += shard_notes
    faults = list(scan.faults)
    for table, key, fault in findings:
        place = scan.place(table, key)
        faults.append(Fault(f"{place}: {fault.message}", fault.fatal) if place else fault)
    return faults + [Fault(f"{count} recording(s) {note}", fatal=False) for note, count in sorted(notes.items())]


def _check_transcripts(utterances: list[Utterance]) -> Iterator[Finding]:
    for key, _, words, *_ in utterances:
        if words == ():
            yield "text", key, Fault(f"{key} has no words. Add them, unless it is silent.", fatal=False)
        elif words and (reserved := RESERVED_WORDS.intersection(words)):
            yield "text", key, Fault(f"{' '.join(sorted(reserved))}: reserved for the grammar. Leave only the words.")


def _check_shard(
    recordings: list[Recording], sample_rate: int, config: AudioConfig, decode: bool
) -> tuple[list[Finding], Counter[str]]:
    """Return the faults, and a count of the recordings that each remark applies to."""
    findings: list[Finding] = []
    notes: Counter[str] = Counter()
    for recording, sources in recordings:
        source = next(iter(sources.values()))
        try:
            info = audio_info(source, config)
            findings += _check_utterances(sources, info, config, decode)
            check_rate(source, info, sample_rate, config)
        except AsrkitError as error:
            findings.append(("wav.scp", recording, Fault(str(error))))
            continue
        if info.truncated:
            message = f"{source.path}: ends at {info.seconds:.2f} s, sooner than its header says. Copy it again."
            findings.append(("wav.scp", recording, Fault(message, fatal=False)))
        if info.rate != sample_rate:
            notes[f"at {info.rate} Hz will be resampled to {sample_rate} Hz."] += 1
        if info.channels > 1 and config.channel is None and source.channel is None:
            notes["with several channels will use the first. The audio setting `channel` picks another."] += 1
    return findings, notes


def _check_utterances(
    sources: dict[str, AudioSource], info: AudioInfo, config: AudioConfig, decode: bool
) -> Iterator[Finding]:
    for key, source in sources.items():
        try:
            first, last, channel = select_samples(source, info, config)
            if last - first < MIN_SECONDS * info.rate:
                problem = "is too short for one frame. Replace it, or leave it out."
            elif decode and not read_audio(source._replace(channel=channel), info.rate, config).any():
                problem = "is all zeros. Check the recording and the channel."
            else:
                continue
            yield "segments", key, Fault(f"{source.path}: the audio of {key} {problem}", fatal=False)
        except AsrkitError as error:
            yield "segments", key, Fault(str(error))
