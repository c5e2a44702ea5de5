"""A user's data directories, read and checked."""

import os
import shlex
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from asrkit.corpus.config import CorpusFiles
from asrkit.data.datadir import ARCHIVE_POSITION, Scan, Utterance, write_data_dir
from asrkit.data.faults import Unread, raise_fatal
from asrkit.data.folder import scan_corpus
from asrkit.data.stored_features import read_stored_features
from asrkit.data.validate import check_scan
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd, StoredFeatures
from asrkit.features.mfcc import MfccConfig
from asrkit.io.audio import AudioConfig, audio_info
from asrkit.jobs import Jobs
from asrkit.progress import log
from asrkit.workdir.digests import digest
from asrkit.workdir.steps import WorkDir

_RATE_SAMPLE, _LOWEST_RATE = 50, 8000
_MAX_REMARKS = 10


class DataSet(NamedTuple):
    """One data directory. `key` changes whenever its audio or its speakers do."""

    name: str
    scan: Scan
    utterances: Sequence[Utterance]  # by speaker and id
    key: str


class Corpus:
    """The data directories of one run, with the work folder and the jobs that serve it."""

    def __init__(
        self, files: CorpusFiles, audio: AudioConfig, work: WorkDir, jobs: Jobs, scans: Mapping[str, Scan] = {}
    ) -> None:
        """A set that is among `scans` is taken from there, and not read from its folder."""
        self.files, self.audio, self.work, self.jobs = files, audio, work, jobs
        written = {(work.root / "data" / name).resolve() for name in files.sets}
        if own := [folder for folder in files.sets.values() if folder.resolve() in written]:
            raise AsrkitError(f"{own[0]}: this run writes there. Copy it elsewhere, or name another --work-dir.")
        self.sets = {
            name: self._read(name, scans.get(name) or scan_corpus(folder, audio)) for name, folder in files.sets.items()
        }
        self.has_audio = self.sets["train"].utterances[0].audio is not None

    def _read(self, name: str, scan: Scan) -> DataSet:
        if any(fault.fatal for fault in scan.faults):
            raise_fatal(check_scan(scan, sample_rate=_LOWEST_RATE, config=self.audio, jobs=self.jobs))
        utterances = sorted(scan.utterances, key=lambda utterance: (utterance.speaker, utterance.id))
        return DataSet(name, scan, utterances, digest([source_stamp(utterance) for utterance in utterances]))

    def check(self, name: str, sample_rate: int, is_training: bool) -> None:
        """Refuse a set's faults, name what will not be read, and write a clean copy of its tables to data/<name>."""
        data = self.sets[name]

        def make(folder: Path) -> list[str]:
            faults = check_scan(
                data.scan, sample_rate=sample_rate, config=self.audio, training=is_training, jobs=self.jobs
            )
            raise_fatal(faults)
            remarks = [fault.message for fault in faults if not isinstance(fault, Unread)]
            for remark in remarks[:_MAX_REMARKS]:
                log.info(remark)
            if len(remarks) > _MAX_REMARKS:
                log.info(f"`asrkit validate` lists {len(remarks) - _MAX_REMARKS} more such remarks.")
            write_data_dir(folder, data.utterances, frame_shift=data.scan.frame_shift)
            # The features' step writes feats.scp, and the work folder has its own record.
            for file in [*folder.glob("feats.scp"), *folder.glob(".*")]:
                file.unlink()
            return [fault.message for fault in faults if isinstance(fault, Unread)]

        texts = digest([utterance.words for utterance in data.utterances])
        inputs = [data.key, texts, data.scan.faults, data.scan.frame_shift, self.audio, sample_rate, is_training]
        for message in self.work.step(f"data/{name}", inputs, make).value:
            log.warning(message)

    def default_front_end(self, mfcc: MfccConfig) -> FrontEnd:
        """The user's stored features; or else MFCCs, at a lower rate if all the training audio is narrowband."""
        if not self.has_audio:
            return StoredFeatures(self._stored_dim(), self.sets["train"].scan.frame_shift)
        rate = self._highest_rate(mfcc.sample_rate)
        if self.audio.allow_upsampling or not _LOWEST_RATE <= rate < mfcc.sample_rate:
            return mfcc
        return replace(mfcc, sample_rate=rate).checked()

    def _highest_rate(self, usual: int) -> int:
        train = self.sets["train"]

        def make(_: Path) -> int:
            sampled = train.utterances[:: 1 + len(train.utterances) // _RATE_SAMPLE]
            try:
                rate = max(audio_info(each.audio, self.audio).rate for each in sampled if each.audio)
            except AsrkitError:  # Checking the data names every such fault.
                return usual
            if _LOWEST_RATE <= rate < usual and not self.audio.allow_upsampling:
                log.info(f"The training audio is at {rate} Hz, so MFCCs will be too.")
            return rate

        return self.work.shared_step("data/rate", [train.key, usual], make).value

    def _stored_dim(self) -> int:
        train = self.sets["train"]

        def make(_: Path) -> int:
            for utterance in train.utterances:
                if len(features := read_stored_features(utterance, self.audio.allow_pipes)):
                    return features.shape[1]
            raise AsrkitError(f"{self.files.sets['train']}: no utterance has any frames. Extract them again.")

        return self.work.shared_step("data/dimension", train.key, make).value


def source_stamp(utterance: Utterance) -> object:
    """What would show that an utterance's audio or features changed. A command is known by its text and its files."""
    source = utterance.audio.path if utterance.audio else utterance.features or ""
    words = [source]
    if (utterance.audio and utterance.audio.piped) or source.endswith("|"):
        words = source.replace("|", " ").split()
        with suppress(ValueError):
            words = shlex.split(source) if any(mark in source for mark in "'\"\\") else words
    stamps = []
    for word in words:
        with suppress(OSError, ValueError):
            status = os.stat(word if utterance.audio else ARCHIVE_POSITION.sub("", word))  # noqa: PTH116  For speed.
            if stat.S_ISREG(status.st_mode):
                stamps.append((status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return utterance._replace(words=None), stamps
