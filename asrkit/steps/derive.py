"""Models made from other models: by MMI, by adaptive training, by combination, or word by word."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from asrkit.adapt.fmllr import FmllrPrior
from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.adapt.sat import learn_prior, matrices_of, train_adaptively, with_transforms
from asrkit.adapt.vtln import estimate_warp
from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar
from asrkit.decode.mmi import accumulate_mmi, estimate_mmi
from asrkit.errors import AsrkitError
from asrkit.features.mfcc import compute_warped_mfccs
from asrkit.hmm.alignment import word_spans
from asrkit.io.audio import read_audio
from asrkit.io.files import load_arrays, save_arrays
from asrkit.lang.lexicon import write_lexicon
from asrkit.lang.ngram import NGrams, build_ngram, estimate_ngram
from asrkit.model.acoustic import FORMAT_VERSION, combine
from asrkit.model.align import align_shard
from asrkit.model.shards import Shard
from asrkit.model.train import add_up
from asrkit.model.whole_word import assemble, train_word
from asrkit.progress import progress
from asrkit.steps.corpus import MAX_PHONES
from asrkit.steps.task import Task
from asrkit.steps.trainer import MODEL_FILE, Spec, Trainer, load_model
from asrkit.steps.work import Done
from asrkit.transforms.stats import ClassStats
from asrkit.tree.tree import STATES

ADAPTATION_FILE = "adaptation.npz"
LEXICON_FILE = "lexiconp.txt"
_TRANSFORMS_FILE = "training_transforms.npz"
_MAX_RIVAL_WORDS = 1000
_WARPS = np.linspace(0.85, 1.15, 11)
_WARP_UTTERANCES = 300


def load_adaptation(done: Done) -> FrameAdaptation | None:
    path = done.folder / ADAPTATION_FILE
    return FrameAdaptation.load(path) if path.exists() else None


def _name(done: Done, suffix: str) -> str:
    return f"train/{done.folder.name}+{suffix}"


def combined(trainer: Trainer, parts: list[Done]) -> Done:
    """The parts' scores, averaged frame by frame."""

    def make(folder: Path) -> list[float]:
        combine([load_model(part) for part in parts]).save(folder / MODEL_FILE)
        return []

    return trainer.step(4, "train/combined", [part.key for part in parts], make)


def adaptively_trained(trainer: Trainer, spec: Spec, start: Done) -> Done:
    """A speaker-adaptive model with its first-pass model."""
    settings = trainer.settings

    def make(folder: Path) -> list[float]:
        trainer.announce(f"Training {spec.name} adaptively")
        shards = trainer.shards(spec.augmented)
        model = load_model(start)
        adaptation, matrices = train_adaptively(model, shards, spec.train, settings.fmllr, trainer.jobs, settings.seed)
        model.save(folder / MODEL_FILE)
        adaptation.save(folder / ADAPTATION_FILE)
        save_arrays(folder / _TRANSFORMS_FILE, FORMAT_VERSION, {"matrices": matrices})
        return start.value

    return trainer.step(5, _name(start, "sat"), [start.key, settings.fmllr], make)


def with_fmllr(trainer: Trainer, spec: Spec, start: Done, per_speaker: bool) -> Done:
    """A model that adapts its frames, with a basis from the transforms of its training speakers."""
    config = trainer.settings.fmllr

    def make(folder: Path) -> list[float]:
        model, shards, jobs = load_model(start), trainer.shards(spec.augmented), trainer.jobs
        plain = FrameAdaptation(model, FmllrPrior.plain(model), config, per_speaker=True)
        adapted = jobs.keep(adapt_shard, shards, jobs.keep(align_shard, shards, model=model), adaptation=plain)
        prior = learn_prior(matrices_of(adapted, jobs), plain.prior, config)
        model.save(folder / MODEL_FILE)
        replace(plain, prior=prior, per_speaker=per_speaker).save(folder / ADAPTATION_FILE)
        return start.value

    return trainer.step(5, _name(start, "fmllr" if per_speaker else "basis-fmllr"), [start.key, config], make)


def with_vtln(trainer: Trainer, start: Done) -> Done:
    """A model that picks a vocal-tract warp for each utterance."""
    corpus, settings = trainer.corpus, trainer.settings

    def make(folder: Path) -> list[float]:
        model, ids = load_model(start), {clip.id for clip in trainer.speech.clips}
        sources = [u.audio for name in trainer.sources for u in corpus.utterances(name) if u.id in ids and u.audio]
        if not sources:
            raise AsrkitError("VTLN needs audio, and the training data has only features. Choose other --systems.")
        stats = [ClassStats(1, 2 * model.pipeline.dim) for _ in _WARPS]
        for source in sources[:: 1 + len(sources) // _WARP_UTTERANCES]:
            samples = read_audio(source, settings.mfcc.sample_rate, settings.audio)
            plain, *warped = map(model.pipeline.apply, compute_warped_mfccs(samples, settings.mfcc, [1.0, *_WARPS]))
            for each, frames in zip(stats, warped, strict=True):
                each.add(np.hstack([plain, frames]), np.zeros(len(plain), int))
        warps = np.array([estimate_warp(each) for each in stats])
        model.save(folder / MODEL_FILE)
        FrameAdaptation(model, FmllrPrior.plain(model), settings.fmllr, False, warps).save(folder / ADAPTATION_FILE)
        return start.value

    return trainer.step(5, _name(start, "vtln"), [start.key, settings.fmllr], make)


def _rival_grammar(task: Task) -> Grammar:
    """A weak grammar, so that MMI meets many rivals: the task's own unigrams or, if those are many, the text's."""
    clips, lexicon, ngram = task.trainer.speech.clips, task.corpus.lexicon, task.words.grammar.ngram
    sentences = [[word for word in clip.words if word in lexicon] for clip in clips]
    isolated = task.words.grammar.isolated and all(len(clip.words) == 1 for clip in clips)
    if len(ngram.words) > _MAX_RIVAL_WORDS or not all(word in ngram.word_ids for words in sentences for word in words):
        return Grammar(estimate_ngram(sentences, 1), isolated)
    size = len(ngram.words)
    unigrams = NGrams(np.arange(size)[:, None], ngram.arc_logprob[:size], np.zeros(size))
    return Grammar(build_ngram(ngram.words, [unigrams]), isolated)


def _shards_for(trainer: Trainer, spec: Spec, start: Done) -> list[Shard]:
    """The training shards as a model sees them: adapted, if it was trained adaptively."""
    shards, path = trainer.shards(spec.augmented), start.folder / _TRANSFORMS_FILE
    if not path.exists():
        return shards
    ends = np.cumsum([len(shard.speaker_starts) - 1 for shard in trainer.local_shards(spec.augmented)])
    return trainer.jobs.keep(
        with_transforms, shards, np.split(load_arrays(path, FORMAT_VERSION)["matrices"], ends[:-1])
    )


def discriminative(task: Task, spec: Spec, start: Done, decode: DecodeConfig, passes: int) -> Done:
    """The model after some passes of boosted MMI. Each pass is a step of its own."""
    trainer, config = task.trainer, task.trainer.settings.mmi
    if not passes:
        return start
    previous = discriminative(task, spec, start, decode, passes - 1)

    def make(folder: Path) -> list[float]:
        trainer.announce(f"Boosted MMI of {start.folder.name}, pass {passes}")
        first_pass, adaptation = load_model(previous), load_adaptation(previous)
        model = adaptation.model if adaptation else first_pass
        decoder = Decoder.build(_rival_grammar(task), trainer.corpus.lexicon, model)
        # Each pass takes another share of augmented data, as large as the original data.
        shares = 1 + spec.augmented * len(trainer.corpus.copies)
        shared = {"decoder": decoder, "decode": decode, "config": config, "clips": slice(passes % shares, None, shares)}
        shards = _shards_for(trainer, spec, start)
        parts = trainer.jobs.map(accumulate_mmi, shards, model=model, **shared)
        stats = add_up(progress(parts, "lattices", len(shards)))
        model = estimate_mmi(model, stats, config)
        (first_pass if adaptation else model).save(folder / MODEL_FILE)
        if adaptation:
            replace(adaptation, model=model).save(folder / ADAPTATION_FILE)
        return start.value

    stage = 5 if (start.folder / ADAPTATION_FILE).exists() else 4
    return trainer.step(stage, _name(start, f"mmi-{passes}"), [previous.key, task.words.key, config, decode], make)


def whole_words(trainer: Trainer) -> Done:
    """hmmlearn models of the words that base's alignment cuts out of the training data."""
    config, lexicon = trainer.settings.whole_word, trainer.corpus.lexicon

    def make(folder: Path) -> list[float]:
        trainer.announce("Training whole-word")
        base = load_model(trainer.base)
        states = {word: STATES * min(len(entry.phones) for entry in entries) for word, entries in lexicon.items()}
        examples: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        for shard, alignment in zip(trainer.local_shards(), trainer.alignments(), strict=True):
            cut = (np.split(each, shard.bounds[1:-1]) for each in (shard.frames(base.pipeline), alignment.labels))
            for clip, frames, labels in zip(shard.clips, *cut, strict=True):
                for word, (begin, end) in zip(clip.words, word_spans(labels), strict=False):
                    if word in lexicon:
                        examples[word].append(frames[begin:end])
        words = sorted(examples)
        if sum(states[word] for word in words) > STATES * MAX_PHONES:
            raise AsrkitError(f"{len(words)} words are too many for `whole-word`. Leave it out of --systems.")
        samples = [examples[word][:: 1 + (len(examples[word]) - 1) // config.max_examples] for word in words]
        floor = 0.01 * np.vstack([sample[0] for sample in samples]).var(axis=0) + 1e-10
        shared = {"floor": floor, "config": config, "seed": trainer.settings.seed}
        trained = trainer.jobs.map(train_word, samples, [states[word] for word in words], **shared)
        model, spellings = assemble(dict(zip(words, progress(trained, "whole-word", len(words)), strict=True)), base)
        model.save(folder / MODEL_FILE)
        write_lexicon(folder / LEXICON_FILE, spellings)
        return []

    return trainer.step(4, "train/whole-word", [trainer.base.key, config], make)
