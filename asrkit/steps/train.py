"""Training one system on all of a corpus."""

import tempfile
from dataclasses import replace
from pathlib import Path

from asrkit.corpus.config import CorpusFiles
from asrkit.corpus.corpus import Corpus
from asrkit.corpus.features import FeatureStore
from asrkit.corpus.splits import make_splits
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import LexiconConfig
from asrkit.recognizer import Recognizer
from asrkit.systems.front_ends import find_front_end
from asrkit.systems.names import check_own_names, named_system
from asrkit.systems.settings import SystemSettings
from asrkit.systems.system import System
from asrkit.systems.tuning import Tuner
from asrkit.training.alignment import check_alignment
from asrkit.training.layer_choice import discard_sample_states
from asrkit.training.training_set import Workspace
from asrkit.workdir.steps import WorkDir


def train_system(
    files: CorpusFiles,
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
    with tempfile.TemporaryDirectory(prefix="asrkit-") as scratch:
        corpus = Corpus(files, audio, WorkDir(Path(scratch)), jobs)
        store = FeatureStore(corpus, corpus.default_front_end(settings.mfcc))
        corpus.check("train", store.main.sample_rate, is_training=True)
        vocabulary = Vocabulary(corpus, lexicon, policy=settings.corpus)
        vocabulary.report_unknown_words(settings.corpus)
        (split,) = make_splits(vocabulary, settings.corpus)
        tuner = Tuner(split, store, vocabulary, settings.corpus, seed, Workspace(corpus.work, jobs))
        if isinstance(system, str):
            system = named_system(system, settings, lambda own: find_front_end(own, tuner))
        system = replace(system, front_end=system.front_end or find_front_end(settings, tuner))
        discard_sample_states(corpus.work)
        monophones = tuner.sized(system).flat_start()
        tuner.dev.labeller = monophones
        check_alignment(tuner.final.aligned(monophones, monophones), "train/base")
        tuned = tuner.tune(system).system
        return replace(tuner.final.in_language(tuned, tuner.final.words()).load(), decode=tuned.decode)
