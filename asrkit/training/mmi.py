"""Passes of boosted MMI."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from asrkit.decode.decoder import DecodeConfig, Decoder, Grammar
from asrkit.decode.mmi import MmiConfig, accumulate_mmi, estimate_mmi
from asrkit.lang.ngram import NGrams, build_ngram, estimate_ngram
from asrkit.model.train import add_up
from asrkit.progress import progress
from asrkit.training.frame_adaptation import ADAPTATION_FILE, load_adaptation, shards_as_trained
from asrkit.training.grammars import Language
from asrkit.training.training_set import MODEL_FILE, TrainedModel, TrainingSet

_MAX_DENOMINATOR_WORDS = 1000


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
    """The model after `config.passes` passes. Each is a step of its own, which a longer training reuses."""
    passes = config.passes
    if not passes:
        return start
    previous = trained_by_mmi(data, start, language, decode, msgspec.structs.replace(config, passes=passes - 1))
    name = f"{start.name}-mmi-{passes}"

    def make(folder: Path) -> list[float]:
        data.space.announce(f"Boosted MMI of {start.name}, pass {passes}")
        first_pass, adaptation = previous.load(), load_adaptation(previous)
        model = adaptation.model if adaptation else first_pass
        decoder = Decoder.build(_denominator_grammar(data, language.grammar), data.vocabulary.lexicon, model)
        # Each pass takes another share of augmented data, as large as the original data.
        shares = 1 + len(data.copies)
        shared = {"decoder": decoder, "decode": decode, "config": config, "clips": slice(passes % shares, None, shares)}
        shards = shards_as_trained(data, start)
        parts = data.space.jobs.map(accumulate_mmi, shards, model=model, **shared)
        model = estimate_mmi(model, add_up(progress(parts, "lattices", len(shards))), config)
        if adaptation:
            first_pass.save(folder / MODEL_FILE)
            replace(adaptation, model=model).save(folder / ADAPTATION_FILE)
        else:
            model.save(folder / MODEL_FILE)
        return start.step.value

    return TrainedModel(name, data.space.step(name, [previous.key, language.key, config, decode], make))
