"""hmmlearn models of the words that an alignment cuts out of the training speech."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from asrkit.corpus.vocabulary import MAX_PHONES
from asrkit.errors import AsrkitError
from asrkit.hmm.alignment import word_spans
from asrkit.lang.lexicon import write_lexicon
from asrkit.model.whole_word import WholeWordConfig, assemble, train_word
from asrkit.progress import progress
from asrkit.training.alignment import AlignedSet
from asrkit.training.training_set import LEXICON_FILE, MODEL_FILE, TrainedModel
from asrkit.tree.tree import STATES


def whole_words(aligned: AlignedSet, config: WholeWordConfig) -> TrainedModel:
    """A model with a lexicon of its own, on the aligner's frames and with its silence."""
    data, lexicon = aligned.data, aligned.data.vocabulary.lexicon

    def make(folder: Path) -> list[float]:
        data.space.announce("Training whole-word")
        aligner = aligned.aligner.load()
        examples: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        for shard, alignment in zip(data.local_shards(), aligned.alignments(), strict=True):
            cut = (np.split(each, shard.bounds[1:-1]) for each in (shard.frames(aligner.pipeline), alignment.labels))
            for clip, frames, labels in zip(shard.clips, *cut, strict=True):
                for word, (begin, end) in zip(clip.words, word_spans(labels), strict=False):
                    if word in lexicon:
                        examples[word].append(frames[begin:end])
        words = sorted(examples)
        states = [STATES * min(len(entry.phones) for entry in lexicon[word]) for word in words]
        if sum(states) > STATES * MAX_PHONES:
            raise AsrkitError(f"{len(words)} words are too many for `whole-word`. Leave it out of --systems.")
        samples = [examples[word][:: 1 + (len(examples[word]) - 1) // config.max_examples] for word in words]
        floor = 0.01 * np.vstack([sample[0] for sample in samples]).var(axis=0) + 1e-10
        trained = data.space.jobs.map(train_word, samples, states, floor=floor, config=config, seed=data.seed)
        model, spellings = assemble(dict(zip(words, progress(trained, "whole-word", len(words)), strict=True)), aligner)
        model.save(folder / MODEL_FILE)
        write_lexicon(folder / LEXICON_FILE, spellings)
        return []

    return TrainedModel("whole-word", data.space.step("whole-word", [aligned.key, config, data.seed], make))
