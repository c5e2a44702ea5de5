"""Passes of boosted MMI."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar
from asrkit.decode.mmi import MmiConfig, MmiLattices, MmiStats, accumulate_mmi, estimate_mmi, make_lattices
from asrkit.lang.ngram import NGrams, build_ngram, estimate_ngram
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Shard
from asrkit.progress import progress
from asrkit.training.frame_adaptation import ADAPTATION_FILE, load_adaptation, shards_as_trained
from asrkit.training.grammars import Language
from asrkit.training.training_set import MODEL_FILE, TrainedModel, TrainingSet

_MAX_DENOMINATOR_WORDS = 1000
_ENOUGH_FRAMES = 500_000


def _denominator_grammar(data: TrainingSet, grammar: Grammar) -> Grammar:
    """A weak grammar, so that lattices hold many competitors: the task's unigrams or, if those are many, the text's."""
    clips, lexicon, ngram = data.speech.clips, data.vocabulary.lexicon, grammar.ngram
    originals = clips[: len(clips) // (1 + len(data.copies))]
    sentences = [[word for word in clip.words if word in lexicon] for clip in originals]
    isolated = grammar.isolated and all(len(clip.words) == 1 for clip in originals)
    size = len(ngram.words)
    if size > _MAX_DENOMINATOR_WORDS or not all(word in ngram.word_ids for words in sentences for word in words):
        return Grammar(estimate_ngram(sentences, 1), isolated)
    unigrams = NGrams(np.arange(size)[:, None], ngram.arc_logprob[:size], np.zeros(size))
    return Grammar(build_ngram(ngram.words, [unigrams]), isolated)


def trained_by_mmi(
    data: TrainingSet, start: TrainedModel, language: Language, decode: DecodeConfig, config: MmiConfig
) -> TrainedModel:
    """The model after `config.passes` updates on lattices that `start` makes."""
    if not config.passes:
        return start
    name, jobs = f"{start.name}-mmi", data.space.jobs

    def make(folder: Path) -> list[float]:
        data.space.announce(f"Boosted MMI of {start.name}")
        first_pass, adaptation = start.load(), load_adaptation(start._replace(by_utterance=False))
        model = adaptation.model if adaptation else first_pass
        decoder = Decoder.build(_denominator_grammar(data, language.grammar), data.vocabulary.lexicon, model)
        shards = shards_as_trained(data, start)
        # With enough speech, one copy of each utterance will do.
        if (step := min(1 + len(data.copies), data.speech.n_frames // _ENOUGH_FRAMES)) > 1:
            shards = jobs.keep(Shard.thinned, shards, step=step)
        # Lattices are as large as the frames, so they wait on disk.
        with TemporaryDirectory(dir=folder) as scratch:
            paths = [Path(scratch, f"{index}.npz") for index in range(len(shards))]
            made = jobs.map(_write_lattices, shards, paths, model=model, decoder=decoder, decode=decode, config=config)
            list(progress(made, "lattices", len(shards)))
            for _ in progress(range(config.passes), "training"):
                model = estimate_mmi(model, jobs.total(_accumulate, shards, paths, model=model, config=config), config)
        if adaptation:
            first_pass.save(folder / MODEL_FILE)
            replace(adaptation, model=model).save(folder / ADAPTATION_FILE)
        else:
            model.save(folder / MODEL_FILE)
        return start.step.value

    return TrainedModel(
        name, data.space.step(name, [start.step.key, language.key, config, decode], make), start.by_utterance
    )


def _write_lattices(shard: Shard, path: Path, **system: Any) -> None:
    make_lattices(shard, **system).save(path)


def _accumulate(shard: Shard, path: Path, model: AcousticModel, config: MmiConfig) -> MmiStats:
    return accumulate_mmi(shard, MmiLattices.load(path), model, config)
