"""Stages 2 to 4: every speaker-independent model that can be built from one training set."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace as changed

from asrkit.config import Config
from asrkit.errors import AsrkitError
from asrkit.features.pipeline import Cmn, FeaturePipeline
from asrkit.hmm.durations import estimate_durations
from asrkit.io.files import load_arrays, save_arrays, write_text
from asrkit.model.acoustic import FORMAT_VERSION, AcousticModel
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import RESIDENT_FRAMES, Shard, make_shards
from asrkit.model.statistics import duration_stats, tree_stats
from asrkit.model.train import TrainConfig, Training, total, train
from asrkit.progress import log
from asrkit.steps.corpus import COPY_MARK, Corpus, Speech
from asrkit.steps.work import Done, digest
from asrkit.tree.build import build_tree
from asrkit.tree.tree import STATES, Tree

Transform = Literal["none", "hlda", "mhlda", "integ", "lda-mllt", "slde"]
_MAX_UNALIGNED_SHARE = 0.5
MODEL_FILE = "acoustic.npz"


class Spec(Config, frozen=True):
    """What sets a model apart. Its name is also its folder."""

    name: str
    train: TrainConfig
    cmn: Cmn
    transform: Transform = "none"
    context: int = 0  # frames spliced on either side, in place of deltas
    dim: int = 0  # rows kept of spliced frames
    form: Literal["diagonal", "full"] = "diagonal"
    pdfs: int = 0  # tied states; 0 for monophones
    augmented: bool = False
    durations: bool = False


def load_model(done: Done) -> AcousticModel:
    return AcousticModel.load(done.folder / MODEL_FILE)


class Trainer:
    """Builds models of `speech` under `prefix`. `sources` are the data directories that it comes from."""

    def __init__(
        self, corpus: Corpus, speech: Speech, sources: Sequence[str], prefix: str, tuning: bool = False
    ) -> None:
        self.corpus, self.speech, self.sources, self.prefix, self.tuning = corpus, speech, sources, prefix, tuning
        self.settings, self.jobs = corpus.settings, corpus.jobs
        self._shards: tuple[bool, list[Shard]] | None = None

    def step(self, stage: int, name: str, inputs: object, make: Callable[[Path], Any]) -> Done:
        # Stage 2 is the final base alone; its twin for tuning is first needed in stage 3.
        return self.corpus.work.step(max(stage, 3) if self.tuning else stage, self.prefix + name, inputs, make)

    def announce(self, action: str) -> None:
        fold = f" (fold {self.prefix.split('/')[1]})" if self.prefix.startswith("folds") else ""
        log.info(action + " for tuning" * self.tuning + fold)

    @cached_property
    def augmented_speech(self) -> Speech:
        speech, ids = self.speech, {clip.id for clip in self.speech.clips}
        for index, copy in enumerate(self.corpus.copies, 1):
            wanted = {f"{key}{COPY_MARK}{index}" for key in ids}
            for name in self.sources:
                altered = self.corpus.speech(name, copy, str(index), stage=4)
                speech += altered.where([clip.id in wanted for clip in altered.clips])
                wanted -= {clip.id for clip in altered.clips}
        return speech

    def data(self, augmented: bool) -> Speech:
        return self.augmented_speech if augmented else self.speech

    def local_shards(self, augmented: bool = False) -> list[Shard]:
        return make_shards(self.data(augmented).clips, self.corpus.lexicon, RESIDENT_FRAMES * self.jobs.machines)

    def shards(self, augmented: bool = False) -> list[Shard]:
        """The shards, placed with the jobs that will work on them."""
        if not self._shards or self._shards[0] != augmented:
            self._shards = augmented, self.jobs.keep(_same, self.local_shards(augmented))
        return self._shards[1]

    def release(self) -> None:
        """Free the frames that shards remember."""
        self._shards = None

    def run_training(
        self,
        folder: Path,
        model: AcousticModel,
        shards: Sequence[Shard],
        alignments: Sequence[Alignment] | None,
        config: TrainConfig,
    ) -> Training:
        """Train into `folder`, going on from the last pass of a run that was killed."""
        checkpoint, start = folder / "checkpoint.npz", Training(model)
        # A missing or damaged checkpoint means starting from the first pass.
        with suppress(AsrkitError):
            arrays = load_arrays(checkpoint, FORMAT_VERSION)
            start = Training(AcousticModel.from_arrays(arrays, checkpoint), tuple(arrays["curve"].tolist()))
            log.info(f"Resuming after pass {len(start.curve)}")

        def save(training: Training) -> None:
            save_arrays(checkpoint, FORMAT_VERSION, training.model.to_arrays() | {"curve": training.curve})

        trained = train(start, shards, alignments, config, self.jobs, self.settings.seed, save)
        trained.model.save(folder / MODEL_FILE)
        return trained

    @cached_property
    def base(self) -> Done:
        """Monophones from a flat start, with their alignment of the training data."""
        corpus, pipeline = self.corpus, self.corpus.base_pipeline()

        def make(folder: Path) -> list[float]:
            self.announce("Training base")
            untrained = AcousticModel.untrained(corpus.phones, pipeline)
            model, curve = self.run_training(folder, untrained, self.shards(), None, self.settings.train)
            self._save_alignments(folder, model, augmented=False)
            return list(curve)

        # Words that training never meets may change without touching the model.
        used = sorted({word for clip in self.speech.clips for word in clip.words})
        spellings = digest([corpus.phones, [corpus.lexicon.get(word) for word in used]])
        inputs = [self.speech.key, spellings, pipeline.cmn, pipeline.context, self.settings.train, self.settings.seed]
        return self.step(2, "train/base", inputs, make)

    def _save_alignments(self, folder: Path, model: AcousticModel, augmented: bool) -> None:
        alignments = list(
            self.jobs.map(align_shard, self.shards(augmented), model=model, beam=self.settings.train.beam)
        )
        labels, scores = (np.concatenate(column) for column in zip(*alignments, strict=True))
        save_arrays(folder / "alignment.npz", FORMAT_VERSION, {"labels": labels, "scores": scores})
        if augmented or self.tuning:
            return
        clips = sorted(self.speech.clips, key=lambda clip: clip.speaker)
        failed = [clip for clip, score in zip(clips, scores.tolist(), strict=True) if score == -np.inf]
        if failed:
            rows = [f"{clip.id}: {clip.n_frames} frames do not fit its {len(clip.words)} words\n" for clip in failed]
            message = f"{len(failed)} of {len(clips)} utterances could not be aligned, such as {rows[0].strip()}."
            if len(failed) > _MAX_UNALIGNED_SHARE * len(clips):
                raise AsrkitError(f"{message} Check that the transcripts and the segments belong to this audio.")
            write_text(folder / "unaligned.txt", "".join(rows))
            log.info(
                f"{message} Too short an utterance is left out of training; see {self.prefix}train/base/unaligned.txt."
            )
        seen = np.bincount(model.tree.pdfs(labels, labels[labels >= 0], labels) // STATES, minlength=len(model.phones))
        if unseen := [phone for phone, count in zip(model.phones, seen, strict=True) if not count]:
            log.info(f"No training frames for {len(unseen)} phones, which stay broad: {' '.join(unseen[:30])}")

    def aligned(self, augmented: bool) -> Done:
        """The step that holds base's alignment of the training data."""
        if not augmented:
            return self.base
        inputs = [self.base.key, self.augmented_speech.key]
        return self.step(
            4, "train/augmented", inputs, lambda out: self._save_alignments(out, load_model(self.base), True)
        )

    def alignments(self, augmented: bool = False) -> list[Alignment]:
        arrays = load_arrays(self.aligned(augmented).folder / "alignment.npz", FORMAT_VERSION)
        shards = self.local_shards(augmented)
        labels = np.split(arrays["labels"], np.cumsum([shard.bounds[-1] for shard in shards])[:-1])
        scores = np.split(arrays["scores"], np.cumsum([len(shard.clips) for shard in shards])[:-1])
        return list(map(Alignment, labels, scores))

    def tree(self, spec: Spec) -> tuple[str, Tree]:
        """A spec's tree and its digest. Trees are grown on base's frames, so that transforms can use their classes."""
        if not spec.pdfs:
            return "", Tree.monophone(len(self.corpus.phones))
        min_frames = self.settings.tied.min_frames * (1 + spec.augmented * len(self.corpus.copies))
        word_positions = self.settings.corpus.unit == "word"

        def make(folder: Path) -> None:
            columns = self.shards(spec.augmented), self.alignments(spec.augmented)
            stats = total(tree_stats, self.jobs, *columns, pipeline=self.corpus.base_pipeline())
            tree = build_tree(stats, len(self.corpus.phones), spec.pdfs, min_frames, word_positions)
            save_arrays(folder / "tree.npz", FORMAT_VERSION, tree._asdict())

        name = f"train/tree-{spec.pdfs}{'-augmented' * spec.augmented}"
        done = self.step(
            4 if spec.augmented else 3, name, [self.aligned(spec.augmented).key, min_frames, word_positions], make
        )
        return done.key, Tree(**load_arrays(done.folder / "tree.npz", FORMAT_VERSION))

    def input_pipeline(self, spec: Spec) -> FeaturePipeline:
        """The frames that a spec's transform acts on."""
        if spec.context and self.corpus.wants_deltas:
            return FeaturePipeline.spliced(self.corpus.input_dim, spec.context, spec.cmn)
        return replace(self.corpus.base_pipeline(), cmn=spec.cmn)

    def pipeline(self, spec: Spec) -> tuple[str, FeaturePipeline]:
        """A spec's whole pipeline and its digest."""
        from asrkit.steps.estimate import estimate_transform

        if spec.transform == "none":
            return spec.cmn, self.input_pipeline(spec)
        parts: Sequence[Transform] = ("hlda", "mhlda") if spec.transform == "integ" else (spec.transform,)
        steps = [estimate_transform(self, changed(spec, transform=part)) for part in parts]
        matrix = np.vstack([load_arrays(done.folder / "transform.npz", FORMAT_VERSION)["matrix"] for done in steps])
        return digest([done.key for done in steps]), self.input_pipeline(spec).then(matrix)

    def model(self, spec: Spec) -> Done:
        """A model on any transform and tree, trained from base's alignment."""
        if spec.name == "base":
            return self.base
        (tree_key, tree), (pipeline_key, pipeline) = self.tree(spec), self.pipeline(spec)

        def make(folder: Path) -> list[float]:
            self.announce(f"Training {spec.name}")
            untrained = AcousticModel.untrained(self.corpus.phones, pipeline, tree)
            columns = self.shards(spec.augmented), self.alignments(spec.augmented)
            model, curve = self.run_training(folder, untrained, *columns, spec.train)
            if spec.durations:
                stats = total(duration_stats, self.jobs, self.shards(spec.augmented), model=model, beam=spec.train.beam)
                replace(model, durations=estimate_durations(stats, tree)).save(folder / MODEL_FILE)
            return list(curve)

        inputs = [self.aligned(spec.augmented).key, tree_key, pipeline_key, spec.train, spec.durations]
        return self.step(4, f"train/{spec.name}", inputs, make)


def _same(shard: Shard) -> Shard:
    return shard
