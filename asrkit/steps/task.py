"""What is recognised and scored: words under a grammar, or phones under a phone n-gram."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from asrkit.decode.decoder import Grammar
from asrkit.hmm.alignment import phone_bounds
from asrkit.io.files import load_arrays, read_lines, save_arrays
from asrkit.lang.lexicon import SILENCE, SPOKEN_NOISE, Lexicon, Pronunciation
from asrkit.lang.ngram import NGramModel, estimate_ngram, uniform_ngram
from asrkit.model.acoustic import FORMAT_VERSION
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.steps.corpus import Speech
from asrkit.steps.trainer import Trainer, load_model
from asrkit.steps.work import digest, file_digest
from asrkit.tree.tree import LABELS_PER_PHONE

Transcripts = dict[str, tuple[str, ...]]
Segment = tuple[str, int, int]
_MAX_UNSEEN_WORDS = 5000  # A larger lexicon is a general dictionary, of which the grammar takes only the words seen.


@dataclass(frozen=True, eq=False)
class Language:
    """A lexicon and a grammar, with their digest."""

    lexicon: Lexicon
    grammar: Grammar
    key: str


def phone_segments(shard: Shard, alignment: Alignment, phones: Sequence[str]) -> list[list[Segment]]:
    """For each clip its phones with their first frames and ends; none if it was not aligned."""
    edges = phone_bounds(alignment.labels, shard.bounds)
    ids, cuts = (
        (alignment.labels[edges[:-1]] // LABELS_PER_PHONE).tolist(),
        np.searchsorted(edges, shard.bounds).tolist(),
    )
    starts = edges.tolist()
    return [
        [(phones[ids[n]], starts[n] - offset, starts[n + 1] - offset) for n in range(first, end) if ids[n] >= 0]
        for first, end, offset in zip(cuts, cuts[1:], shard.bounds.tolist(), strict=False)
    ]


class Task:
    """The grammars that one training set gives, and the references to score by."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, self.corpus, self.config = trainer, trainer.corpus, trainer.settings.corpus

    def _language(
        self, name: str, lexicon: Lexicon, isolated: bool, inputs: object, make: Callable[[], NGramModel]
    ) -> Language:
        def save(folder: Path) -> None:
            save_arrays(folder / "grammar.npz", FORMAT_VERSION, make().to_arrays())

        done = self.trainer.step(
            2 if name == "words" else 4, f"train/{name}", [self.corpus.lexicon_key, isolated, inputs], save
        )
        ngram = NGramModel.from_arrays(load_arrays(done.folder / "grammar.npz", FORMAT_VERSION))
        return Language(lexicon, Grammar(ngram, isolated), done.key)

    @cached_property
    def words(self) -> Language:
        """The user's ARPA model; else one word an utterance; else an n-gram of the training text."""
        lexicon, arpa, order = self.corpus.lexicon, self.corpus.inputs.lm, self.config.ngram_order
        if arpa:
            from asrkit.lang.arpa import read_arpa

            return self._language("words", lexicon, False, file_digest(arpa), lambda: read_arpa(arpa, lexicon))
        clips = self.trainer.speech.clips
        isolated = self.config.grammar == "isolated" or (
            self.config.grammar == "auto" and all(len(c.words) == 1 for c in clips)
        )
        sentences = [[word for word in clip.words if word in lexicon] for clip in clips]

        def make() -> NGramModel:
            spoken = [
                word for word in lexicon if any(set(entry.phones) - {SILENCE, SPOKEN_NOISE} for entry in lexicon[word])
            ]
            vocabulary = spoken if len(spoken) <= _MAX_UNSEEN_WORDS else [w for words in sentences for w in words]
            return uniform_ngram(vocabulary) if isolated else estimate_ngram(sentences, order, vocabulary)

        return self._language("words", lexicon, isolated, [digest(sentences), order], make)

    @cached_property
    def scored(self) -> Language:
        """The language that results are measured in."""
        if self.config.unit == "word":
            return self.words
        lexicon = {phone: [Pronunciation((phone,))] for phone in self.corpus.phones[1:]}

        def make() -> NGramModel:
            spelled = self._spelled(self.trainer.local_shards(), self.trainer.alignments())
            return estimate_ngram(spelled.values(), self.config.phone_ngram_order, lexicon)

        return self._language("phones", lexicon, False, [self.trainer.base.key, self.config.phone_ngram_order], make)

    def _spelled(self, shards: Sequence[Shard], alignments: Sequence[Alignment]) -> Transcripts:
        """Each clip's phones, with the pronunciations that alignment chose, or else the first."""
        spelled = {}
        for shard, alignment in zip(shards, alignments, strict=True):
            for clip, segments in zip(shard.clips, phone_segments(shard, alignment, self.corpus.phones), strict=True):
                if self.is_known(clip):
                    first = (phone for word in clip.words for phone in self.corpus.lexicon[word][0].phones)
                    phones = [phone for phone, _, _ in segments] or first
                    spelled[clip.id] = tuple(phone for phone in phones if phone != SILENCE)
        return spelled

    def is_known(self, clip: Clip) -> bool:
        return all(word in self.corpus.lexicon for word in clip.words)

    def scorable(self, speech: Speech) -> Speech:
        """A sentence with a word that the lexicon lacks has no phones to be scored against."""
        return speech if self.config.unit == "word" else speech.where([self.is_known(clip) for clip in speech.clips])

    def align(self, speech: Speech) -> tuple[list[Shard], list[Alignment]]:
        """Other speech, aligned by base."""
        shards = make_shards(speech.clips, self.corpus.lexicon, 0)
        return shards, list(self.trainer.jobs.map(align_shard, shards, model=load_model(self.trainer.base)))

    def references(self, speech: Speech) -> Transcripts:
        if self.config.unit == "word":
            return self.mapped({clip.id: clip.words for clip in speech.clips})
        return self.mapped(self._spelled(*self.align(speech)))

    @cached_property
    def score_map(self) -> dict[str, list[str]]:
        path = self.corpus.inputs.score_map
        return {fields[0]: fields[1:] for fields in (line.split() for _, line in read_lines(path))} if path else {}

    def mapped(self, transcripts: Mapping[str, Sequence[str]]) -> Transcripts:
        """Transcripts in the symbols that are scored."""
        return {
            key: tuple(to for word in words for to in self.score_map.get(word, [word]))
            for key, words in transcripts.items()
        }
