"""Stages 0 and 1: a user's data directories and lexicon, checked, and their coefficients."""

import os
import shlex
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace as changed

from asrkit.corpus.feature_archive import write_features, write_table
from asrkit.data.datadir import ARCHIVE_POSITION, Scan, Utterance, write_data_dir
from asrkit.data.faults import raise_fatal
from asrkit.data.folder import scan_corpus
from asrkit.errors import AsrkitError
from asrkit.features.extraction import all_features
from asrkit.features.front_end import FrontEnd, StoredFeatures
from asrkit.features.perturbation import Perturbation as Copy
from asrkit.features.pipeline import FeaturePipeline
from asrkit.io.audio import audio_info
from asrkit.io.files import write_text
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import Lexicon, format_unknown_words, letter_lexicon, phones_of, read_lexicon, unknown_words
from asrkit.model.shards import Clip, Stored, make_shards
from asrkit.progress import log
from asrkit.steps.settings import Settings
from asrkit.steps.work import Done, Work, digest

MAX_PHONES = 2000
MAX_TRAINING_MINUTES = 30  # Of one utterance.
_RATE_SAMPLE, _LOWEST_RATE = 50, 8000
_MAX_UNKNOWN_SHARE = 0.25
_MAX_DIM_FOR_DELTAS = 30
_MATRIX_HEADER_BYTES = 15  # From an scp offset to the first value of a binary float matrix.
COPY_MARK = "~"


@dataclass(frozen=True)
class Inputs:
    """The user's files."""

    sets: dict[str, Path]  # train and test, and perhaps dev and adapt
    lexicon: Path | None
    lm: Path | None = None
    score_map: Path | None = None


@dataclass(frozen=True, eq=False)
class Speech:
    """Clips, and a digest that changes whenever their audio, speakers or transcripts do."""

    clips: Sequence[Clip]
    key: str

    def where(self, keep: Sequence[bool]) -> "Speech":
        if all(keep):
            return self
        clips = [clip for clip, kept in zip(self.clips, keep, strict=True) if kept]
        return Speech(clips, digest([self.key, np.packbits(keep).tobytes()]))

    def of_speakers(self, speakers: set[str]) -> "Speech":
        return self.where([clip.speaker in speakers for clip in self.clips])

    def __add__(self, other: "Speech") -> "Speech":
        return Speech([*self.clips, *other.clips], digest([self.key, other.key]))

    @property
    def speakers(self) -> set[str]:
        return {clip.speaker for clip in self.clips}

    @property
    def n_frames(self) -> int:
        return sum(clip.n_frames for clip in self.clips)


def _source_stamp(utterance: Utterance) -> object:
    """What would show that an utterance's audio or features changed. A command is known only by its text."""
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


class Corpus:
    """Each part is read, checked or computed when first needed."""

    def __init__(self, inputs: Inputs, settings: Settings, work: Work, jobs: Jobs) -> None:
        self.inputs, self.settings, self.work, self.jobs = inputs, settings, work, jobs
        self._scans: dict[str, tuple[Scan, list[Utterance], str]] = {}
        written = {(work.root / "data" / name).resolve() for name in inputs.sets}
        if own := [folder for folder in inputs.sets.values() if folder.resolve() in written]:
            raise AsrkitError(f"{own[0]}: this run writes there. Copy it elsewhere, or name another --work-dir.")
        self._fit_sample_rate()

    def _fit_sample_rate(self) -> None:
        """Lower the model's rate to that of a narrowband corpus. One slow file among others is still refused."""
        _, utterances, sources = self._scan("train")
        settings, sampled = self.settings, utterances[:: 1 + len(utterances) // _RATE_SAMPLE]

        def make(_: Path) -> int:
            try:
                rate = max(audio_info(item.audio, settings.audio).rate for item in sampled if item.audio)
            except AsrkitError:  # Checking the data names every such fault.
                return settings.mfcc.sample_rate
            if not _LOWEST_RATE <= rate < settings.mfcc.sample_rate:
                return settings.mfcc.sample_rate
            log.info(f"The training audio is at {rate} Hz, so the models will be too.")
            return rate

        if self.has_audio and not settings.audio.allow_upsampling:
            rate = self.work.step(0, "data/rate", [sources, settings.mfcc.sample_rate], make, "data").value
            self.settings = changed(settings, mfcc=changed(settings.mfcc, sample_rate=rate))

    def _scan(self, name: str) -> tuple[Scan, list[Utterance], str]:
        if name not in self._scans:
            scan = scan_corpus(
                self.inputs.sets[name], allow_pipes=self.settings.audio.allow_pipes, source=self.settings.audio.source
            )
            if any(fault.fatal for fault in scan.faults):
                self._check(scan)
            utterances = sorted(scan.utterances, key=lambda utterance: (utterance.speaker, utterance.id))
            self._scans[name] = scan, utterances, digest([_source_stamp(utterance) for utterance in utterances])
        return self._scans[name]

    def _check(self, scan: Scan) -> None:
        from asrkit.data.validate import check_scan

        faults = check_scan(
            scan, sample_rate=self.settings.mfcc.sample_rate, config=self.settings.audio, jobs=self.jobs
        )
        raise_fatal(faults)
        for fault in faults[:10]:
            log.info(fault.message)
        if faults[10:]:
            log.info(f"`asrkit validate` lists {len(faults) - 10} more such remarks.")

    def utterances(self, name: str) -> list[Utterance]:
        return self._scan(name)[1]

    def checked(self, name: str) -> Done:
        """Stage 0 for one data directory: a clean copy of its tables in data/<name>."""
        scan, utterances, sources = self._scan(name)

        def make(folder: Path) -> None:
            self._check(scan)
            write_data_dir(folder, utterances)
            # Stage 1 writes this one, for the stored coefficients.
            (folder / "feats.scp").unlink(missing_ok=True)

        texts = digest([utterance.words for utterance in utterances])
        inputs = [sources, texts, self.settings.audio, self.settings.mfcc.sample_rate]
        return self.work.step(0, f"data/{name}", inputs, make)

    @cached_property
    def lexicon(self) -> Lexicon:
        if self.inputs.lexicon:
            lexicon = read_lexicon(self.inputs.lexicon, self.settings.lexicon)
        else:
            sets = [name for name in self.inputs.sets if name != "test" or self.settings.folds]
            lexicon = letter_lexicon(w for name in sets for item in self.utterances(name) for w in item.words or ())
        if (count := len(phones_of(lexicon))) > MAX_PHONES:
            raise AsrkitError(
                f"{self.inputs.lexicon or 'The alphabet'}: has {count} phones, and the limit is {MAX_PHONES}. "
                "Separate a word's phones with spaces."
            )
        return lexicon

    @cached_property
    def phones(self) -> list[str]:
        return phones_of(self.lexicon)

    @cached_property
    def lexicon_key(self) -> str:
        """Stage 0 for the lexicon: report the words that it lacks."""
        transcripts = {name: {item.id: item.words or () for item in self.utterances(name)} for name in self.inputs.sets}
        key, policy = digest(self.lexicon), self.settings.corpus.unknown_words

        def make(folder: Path) -> None:
            for name, texts in transcripts.items():
                if not (rows := unknown_words(texts, self.lexicon)):
                    continue
                count, share = sum(row.occurrences for row in rows), sum(map(len, texts.values()))
                shown = "; ".join(f"{row.word} in {row.examples[0]} {row.hint}".strip() for row in rows[:3])
                problem = f"{self.inputs.sets[name]}: {count} of {share} words are not in the lexicon ({shown})."
                if name == "train" and (policy == "fail" or (policy == "map" and count > _MAX_UNKNOWN_SHARE * share)):
                    raise AsrkitError(
                        f"{problem} Add them; `asrkit validate --lexicon` lists them all. To train on the other "
                        'utterances, set unknown_words = "skip" under [corpus].'
                    )
                write_text(folder / f"unknown_words_{name}.tsv", format_unknown_words(rows))
                handled = "They may match any phones." if policy == "map" else "Their utterances are left out."
                effect = handled if name in ("train", "adapt") else "They cannot be recognised."
                log.info(f"{problem} {effect} See data/unknown_words_{name}.tsv.")

        self.work.step(0, "data/lexicon", [key, policy, digest(transcripts)], make, "data")
        return key

    @property
    def has_audio(self) -> bool:
        return self.utterances("train")[0].audio is not None

    @property
    def front_end(self) -> FrontEnd:
        return self.settings.mfcc if self.has_audio else StoredFeatures(self.input_dim)

    @property
    def copies(self) -> tuple[Copy, ...]:
        """The augmented copies that can be made from this corpus."""
        can_warp = self.settings.mfcc.backend == "kaldi"
        return tuple(copy for copy in self.settings.copies if self.has_audio and (can_warp or copy.warp == 1))

    def features(self, name: str, copy: Copy | None = None, label: str = "", stage: int = 1) -> Done:
        """Stage 1 for one data directory, or for an altered copy of it."""
        _, utterances, sources = self._scan(name)
        self.checked(name)
        settings, place = self.settings, f"data/{name}{COPY_MARK}{label}" if copy else f"data/{name}"
        options = {"front_end": settings.mfcc, "audio": settings.audio} | (
            {"perturbation": copy, "seed": settings.seed} if copy else {}
        )

        def make(folder: Path) -> tuple[int, list[int], list[int]]:
            log.info(f"Computing features of {place}")
            return write_features(
                utterances,
                all_features(utterances, settings.mfcc, settings.audio, self.jobs, copy or Copy(), settings.seed),
                folder,
                self.work.root / place,
            )

        return self.work.step(stage, f"{place}/feats", [sources, options, self.work.root], make, place)

    def speech(self, name: str, copy: Copy | None = None, label: str = "", stage: int = 1) -> Speech:
        """A data directory's clips. Those of a copy have `~label` after their ids and speakers."""
        done = self.features(name, copy, label, stage)
        dim, lengths, offsets = done.value
        if dim and dim != self.input_dim:
            raise AsrkitError(
                f"{self.inputs.sets[name]}: features have {dim} dimensions, and the training data's have "
                f"{self.input_dim}. Extract both in one way."
            )
        archive, mark, utterances = (
            str(done.folder / "feats.ark"),
            f"{COPY_MARK}{label}" if copy else "",
            self.utterances(name),
        )
        clips = [
            Clip(
                u.id + mark,
                u.speaker + mark,
                u.words or (),
                n,
                Stored(archive, at + _MATRIX_HEADER_BYTES, self.input_dim),
            )
            for u, n, at in zip(utterances, lengths, offsets, strict=True)
        ]
        return Speech(clips, digest([done.key, [utterance.words for utterance in utterances]]))

    @cached_property
    def input_dim(self) -> int:
        if not (dim := self.features("train").value[0]):
            raise AsrkitError(f"{self.inputs.sets['train']}: no utterance is as long as one frame. Check the audio.")
        return dim

    @property
    def wants_deltas(self) -> bool:
        deltas = self.settings.corpus.deltas
        return (self.has_audio or self.input_dim <= _MAX_DIM_FOR_DELTAS) if deltas == "auto" else bool(deltas)

    def base_pipeline(self) -> FeaturePipeline:
        if self.wants_deltas:
            return FeaturePipeline.deltas(self.input_dim, self.settings.cmn)
        return FeaturePipeline.spliced(self.input_dim, 0, self.settings.cmn)

    def store_deltas(self, name: str) -> None:
        """Write the frames that `base` sees. Training remakes them from feats.ark, which is quicker than reading."""

        def make(folder: Path) -> None:
            shards, pipeline = make_shards(self.speech(name).clips, {}, 0), self.base_pipeline()
            matrices = (part for shard in shards for part in np.split(shard.frames(pipeline), shard.bounds[1:-1]))
            write_table(
                folder, self.work.root / "data" / name, "deltas", [c.id for s in shards for c in s.clips], matrices
            )

        if self.settings.corpus.store_deltas and self.wants_deltas:
            self.work.step(1, f"data/{name}/deltas", [self.features(name).key, self.settings.cmn], make, f"data/{name}")
        else:
            self.work.discard(f"data/{name}/deltas")
