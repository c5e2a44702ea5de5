"""Turning a system into the steps that train it."""

from dataclasses import replace
from typing import NamedTuple

from asrkit.corpus.config import MAX_UNREDUCED_DIM, CorpusConfig
from asrkit.corpus.features import FeatureStore
from asrkit.corpus.speech import Speech, Subset, speech_of
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.decode.decoder import DecodeConfig
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd
from asrkit.features.mfcc import MfccConfig
from asrkit.features.pipeline import FeaturePipeline
from asrkit.systems.system import AverageWith, Fmllr, Mllr, Mmi, Refinement, Sat, System, Vtln, WholeWords
from asrkit.training.alignment import AlignedSet, align
from asrkit.training.combination import combined
from asrkit.training.durations import with_durations
from asrkit.training.frame_adaptation import adaptively_trained, align_adapted, with_fmllr, with_vtln
from asrkit.training.grammars import Language, word_language
from asrkit.training.mmi import trained_by_mmi
from asrkit.training.models import train_model
from asrkit.training.pronunciations import count_pronunciations
from asrkit.training.recognition import ModelInLanguage
from asrkit.training.reduction import principal_rows
from asrkit.training.training_set import TrainedModel, TrainingSet, Workspace
from asrkit.training.transforms import AlignedFrames, most_classes
from asrkit.training.trees import TreeShape, grow_tree
from asrkit.training.whole_words import whole_words
from asrkit.transforms.methods import FittedTransform
from asrkit.tree.tree import Tree


class SystemTransform(NamedTuple):
    """A system's transform, with the frames that it acts on."""

    frames: AlignedFrames
    fitted: FittedTransform

    @property
    def pipeline(self) -> FeaturePipeline:
        return self.frames.pipeline.then(self.fitted.matrix)


class Builder:
    """Builds systems from one subset of a corpus. Their sizes must have been settled, as `Tuner.sized` does."""

    def __init__(
        self,
        subset: Subset,
        store: FeatureStore,
        vocabulary: Vocabulary,
        config: CorpusConfig,
        seed: int,
        space: Workspace,
    ) -> None:
        self.subset, self.store, self.vocabulary = subset, store, vocabulary
        self.config, self.seed, self.space = config, seed, space
        self._training_sets: dict[object, TrainingSet] = {}
        self._words: Language | None = None

    def front_end(self, system: System) -> FrontEnd:
        return system.front_end or self.store.main

    def speech(self, subset: Subset, system: System) -> Speech:
        """Any utterances, as a system's front end gives them."""
        return speech_of(subset, self.store, self.vocabulary, self.front_end(system))

    def training_set(self, system: System) -> TrainingSet:
        front_end, copies = self.front_end(system), system.copies
        key = self.store.front_end_key(front_end), copies
        if key not in self._training_sets:
            speech = speech_of(self.subset, self.store, self.vocabulary, front_end, copies, self.seed)
            self._training_sets[key] = TrainingSet(speech, self.vocabulary, front_end, copies, self.seed, self.space)
        return self._training_sets[key]

    def sentences(self) -> list[tuple[str, ...]]:
        return [self.vocabulary.words(utterance) for utterance in self.subset]

    def words(self) -> Language:
        """The grammar that this training text and the user's files give."""
        self._words = self._words or word_language(self.space, self.vocabulary, self.sentences(), self.config)
        return self._words

    def input_pipeline(self, system: System) -> FeaturePipeline:
        """The frames before any transform."""
        front_end = self.front_end(system)
        deltas = front_end.wants_deltas if system.deltas is None else system.deltas
        rows = None
        if front_end.dim > max(MAX_UNREDUCED_DIM, self.config.reduced_dim):
            rows = principal_rows(self.training_set(replace(system, copies=())), self.config.reduced_dim)
        dim = front_end.dim if rows is None else len(rows)
        if deltas and not system.context:
            pipeline = FeaturePipeline.deltas(dim, system.cmn)
        else:
            pipeline = FeaturePipeline.spliced(dim, system.context, system.cmn)
        return pipeline if rows is None else pipeline.after(rows)

    def aligned(self, system: System, aligner: System) -> AlignedSet:
        """A system's training set, on the aligner's front end, as the aligner labels it."""
        data, model = self.training_set(replace(system, front_end=self.front_end(aligner))), self.model(aligner)
        if any(each.adapts_frames for each in aligner.refinements):
            return align_adapted(data, model, aligner.train.beam)
        return align(data, model, aligner.train.beam)

    def _start(self, system: System) -> AlignedSet:
        assert system.align_from, "Only a flat start has no aligner."
        return self.aligned(system, system.align_from)._replace(data=self.training_set(system))

    def _tree_shape(self, system: System) -> TreeShape | None:
        tree = system.tree
        return TreeShape(tree.pdfs, tree.min_frames, self.config.unit == "word") if tree else None

    def tree(self, system: System, most_pdfs: int | None = None) -> Tree:
        if not (shape := self._tree_shape(system)):
            return Tree.monophone(len(self.vocabulary.phones))
        assert system.align_from, "A tree needs an alignment."
        shape = shape._replace(pdfs=min(shape.pdfs, most_pdfs or shape.pdfs))
        return grow_tree(self.aligned(system, system.align_from), shape)

    def transform(self, system: System) -> SystemTransform:
        pipeline = self.input_pipeline(system)
        transform = system.transform.sized(pipeline.dim)
        classes = self.tree(system, most_classes(transform.covariance_dim(pipeline.dim)))
        frames = AlignedFrames(self._start(system), pipeline, classes, system.transform_silence, 2 * system.context + 1)
        return SystemTransform(frames, frames.estimate(transform))

    def model(self, system: System) -> TrainedModel:
        """The model after every refinement but MLLR, which belongs to the test speakers."""
        if system.refinements:
            plainer = replace(system, refinements=system.refinements[:-1])
            return self._refined(plainer, self.model(plainer), system.refinements[-1])
        data, start = self.training_set(system), self._start(system) if system.align_from else None
        pipeline = self.transform(system).pipeline if system.transform else self.input_pipeline(system)
        trained = train_model(system.name, data, pipeline, system.train, start, self.tree(system))
        return with_durations(data, trained, system.train.beam) if system.durations else trained

    def in_language(self, system: System, language: Language) -> ModelInLanguage:
        counted = None
        if system.learns_pronunciations and system.align_from:
            counted = count_pronunciations(self.aligned(system, system.align_from))
        return ModelInLanguage(self.model(system), language, self.vocabulary, self.front_end(system), counted)

    def _refined(self, system: System, start: TrainedModel, refinement: Refinement) -> TrainedModel:
        data = self.training_set(system)
        match refinement:
            case Mmi(config):
                decode = DecodeConfig(duration_weight=system.decode.duration_weight)
                return trained_by_mmi(data, start, self.words(), decode, config)
            case Sat(config, per_speaker, train):
                trained = adaptively_trained(data, start, train or system.train, config, self._tree_shape(system))
                return trained._replace(by_utterance=not per_speaker)
            case Fmllr(config, per_speaker):
                return with_fmllr(data, start, config, per_speaker)
            case Vtln(config) if isinstance(data.front_end, MfccConfig):
                return with_vtln(
                    data, start, [each.audio for each in self.subset if each.audio], data.front_end, config
                )
            case WholeWords(config):
                return whole_words(self.aligned(system, system), config)
            case AverageWith(other):
                return combined(self.space, [start, self.model(other)])
            case Mllr():
                return start
        raise AsrkitError(f"{system.name}: {type(refinement).__name__} does not apply to this front end.")
