"""Training one system on all of a corpus."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from msgspec import structs

from asrkit.corpus.config import CorpusFiles
from asrkit.corpus.corpus import Corpus
from asrkit.corpus.features import FeatureStore
from asrkit.corpus.splits import make_splits
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.data.datadir import Scan, Utterance
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import LexiconConfig
from asrkit.progress import log
from asrkit.recognizer import Recognizer
from asrkit.steps.align import align_inputs
from asrkit.steps.english_stand_in import english_stand_in
from asrkit.steps.recordings import InputUtterance, Transcript
from asrkit.steps.training_data import Readable, TrainingInputs, cut_by_alignment, readable
from asrkit.systems.front_ends import find_front_end
from asrkit.systems.names import check_own_names, named_system
from asrkit.systems.presets import Presets
from asrkit.systems.settings import SystemSettings
from asrkit.systems.system import System
from asrkit.systems.tuning import Tuner
from asrkit.training.alignment import check_alignment
from asrkit.training.layer_choice import discard_sample_states
from asrkit.training.training_set import Workspace
from asrkit.workdir.steps import WorkDir

_LONG_SECONDS = 40  # A longer utterance is cut into sentences.
_TRIED_AS_ENGLISH = 2
_MIN_ENGLISH_SCORE = -6.0  # Other languages in IPA score about -4, and a wrong transcript -6.5 to -12.
_MAX_UNCUT_HOURS = 2  # Learning from an hour in one piece takes 0.8 GB.


def train_system(
    files: CorpusFiles,
    inputs: TrainingInputs,
    system: str | System,
    settings: SystemSettings,
    audio: AudioConfig,
    lexicon: LexiconConfig,
    seed: int,
    jobs: Jobs,
) -> Recognizer:
    """What the system leaves open is tuned on held-out speakers. The work lies in a temporary folder."""
    check_own_names(settings)
    if (named_system(system, settings) if isinstance(system, str) else system).mllr:
        raise AsrkitError("MLLR belongs to a speaker. Train the system without it, then use `asrkit adapt`.")
    usable = readable(inputs.items, audio, jobs)
    rates = sorted(each.rate for each in usable if each.rate)
    if rates and rates[-1] < settings.mfcc.sample_rate and not audio.allow_upsampling:
        log.info(f"The training audio is at {rates[-1]} Hz, so MFCCs will be too.")
        settings = structs.replace(settings, mfcc=structs.replace(settings.mfcc, sample_rate=rates[-1]).checked())
    elif rates and rates[0] < rates[-1]:
        audio = structs.replace(audio, allow_upsampling=True)
    trainer = _Trainer(files, inputs.frame_shift, settings, audio, lexicon, seed, jobs)
    recognizer = trainer.train(trainer.as_sentences(usable), system)
    return replace(recognizer, knows_narrowband=any(rate < recognizer.front_end.sample_rate for rate in rates))


@dataclass(frozen=True)
class _Trainer:
    files: CorpusFiles
    frame_shift: float  # of stored features
    settings: SystemSettings
    audio: AudioConfig
    lexicon: LexiconConfig
    seed: int
    jobs: Jobs

    def as_sentences(self, usable: Sequence[Readable]) -> list[Utterance]:
        """Long utterances are cut where a rough alignment finds pauses."""
        sentences = [each.utterance for each in usable if each.seconds <= _LONG_SECONDS]
        if not (long := sorted((each for each in usable if each.seconds > _LONG_SECONDS), key=attrgetter("seconds"))):
            return sentences
        log.info(f"Finding where to cut {len(long)} long recording(s).")
        items = [InputUtterance(each.utterance) for each in long]
        results = self._aligned_as_english(items, usable) or self._aligned(items, self._rough_aligner(usable))
        for item, result in zip(items, results, strict=True):
            if result.error:
                log.warning(f"Training without {result.id}: {result.error}")
            else:
                sentences += cut_by_alignment(item.utterance, result)
        if not sentences:
            raise AsrkitError("No recording could be aligned to its transcript, for the reasons above.")
        return sentences

    def _aligned(self, items: Sequence[InputUtterance], model: Recognizer) -> list[Transcript]:
        audio = structs.replace(self.audio, allow_upsampling=True)
        return list(align_inputs(model, items, None, audio, self.jobs, self.settings.corpus.language or None))

    def _aligned_as_english(self, items: Sequence[InputUtterance], usable: Sequence[Readable]) -> list[Transcript]:
        """Nothing, if the English model fits none of the first few. Where it fits, it can pass over missing text."""
        with self._corpus([each.utterance for each in usable]) as corpus:
            model = english_stand_in(Vocabulary(corpus, self.lexicon, policy=self.settings.corpus).lexicon)
        if not model:
            return []
        tried = self._aligned(items[:_TRIED_AS_ENGLISH], model)
        if not any(result.score is not None and result.score > _MIN_ENGLISH_SCORE for result in tried):
            return []
        others = items[_TRIED_AS_ENGLISH:]
        return tried + self._aligned(others, model) if others else tried

    def _rough_aligner(self, usable: Sequence[Readable]) -> Recognizer:
        if not (uncut := [each.utterance for each in usable if each.seconds <= 3600 * _MAX_UNCUT_HOURS]):
            raise AsrkitError(f"Every recording is over {_MAX_UNCUT_HOURS} hours long. Split one, with its transcript.")
        log.warning(
            "Learning from long recordings whole, which needs their transcripts to be complete. If they leave out "
            "speech, mark some ten minutes of utterances in a TextGrid, an ELAN file or subtitles, and train on those."
        )
        return self.train(uncut, Presets(self.settings, self.settings.mfcc).rough_aligner(), is_final=False)

    @contextmanager
    def _corpus(self, utterances: list[Utterance]) -> Iterator[Corpus]:
        scan = Scan(utterances, [], lambda table, key: "", self.frame_shift)
        with tempfile.TemporaryDirectory(prefix="asrkit-") as scratch:
            yield Corpus(self.files, self.audio, WorkDir(Path(scratch)), self.jobs, {"train": scan})

    def train(self, utterances: list[Utterance], system: str | System, is_final: bool = True) -> Recognizer:
        settings = self.settings
        outline = named_system(system, settings) if isinstance(system, str) else system
        with self._corpus(utterances) as corpus:
            store = FeatureStore(corpus, corpus.default_front_end(settings.mfcc))
            vocabulary = Vocabulary(corpus, self.lexicon, policy=settings.corpus)
            if is_final:
                corpus.check("train", store.main.sample_rate, is_training=True)
                vocabulary.report_unknown_words(settings.corpus, keeps_files=False)
            vocabulary.pool_rare_phones(outline.min_phone_count)
            (split,) = make_splits(vocabulary, settings.corpus)
            tuner = Tuner(split, store, vocabulary, settings.corpus, self.seed, Workspace(corpus.work, self.jobs))
            if isinstance(system, str):
                system = named_system(system, settings, lambda own: find_front_end(own, tuner))
            system = replace(system, front_end=system.front_end or find_front_end(settings, tuner))
            discard_sample_states(corpus.work)
            tuner.dev.labeller = monophones = tuner.sized(system).flat_start()
            if is_final:
                check_alignment(tuner.final.aligned(monophones, monophones), "train/base", keeps_files=False)
            tuned = tuner.tune(system).system
            return replace(tuner.final.in_language(tuned, tuner.final.words()).load(), decode=tuned.decode)
