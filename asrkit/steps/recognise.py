"""Recognising a set of utterances with a trained step's model, and tuning on development speakers."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace as changed

from asrkit.decode.decoder import DecodeConfig
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import read_lexicon
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.progress import progress
from asrkit.recognizer import Recognizer, recognise_shard
from asrkit.scoring import count_errors
from asrkit.steps.corpus import Speech
from asrkit.steps.derive import LEXICON_FILE, load_adaptation
from asrkit.steps.task import Language, Task, Transcripts
from asrkit.steps.trainer import load_model
from asrkit.steps.work import Done, digest

_LM_WEIGHTS = (3.0, 4.5, 6.5, 9.0, 12.0, 16.0, 21.0, 28.0)
_PENALTIES = (-1.25, 1.25)  # In LM weights.


def recognizer_of(done: Done, language: Language, task: Task, decode: DecodeConfig) -> Recognizer:
    """A trained step's model, with a grammar."""
    own = done.folder / LEXICON_FILE
    lexicon = read_lexicon(own) if own.exists() else language.lexicon
    return Recognizer(load_model(done), lexicon, language.grammar, task.corpus.front_end, decode, load_adaptation(done))


def blind_shards(clips: Sequence[Clip]) -> list[Shard]:
    """Shards without transcripts, so that none can reach a hypothesis."""
    return make_shards([clip._replace(words=()) for clip in clips], {}, 0)


def _hypotheses(shard: Shard, **system: object) -> Transcripts:
    words = recognise_shard(shard, **system).decoding.words  # type: ignore[arg-type]
    return dict(zip((clip.id for clip in shard.clips), words, strict=True))


def recognise(
    recognizer: Recognizer, clips: Sequence[Clip], jobs: Jobs, decode: DecodeConfig | None = None
) -> Transcripts:
    """Each clip's words."""
    shards, config = blind_shards(clips), decode or recognizer.decode
    system = {"model": recognizer.model, "decoder": recognizer.decoder, "adaptation": recognizer.adaptation}
    results = progress(jobs.map(_hypotheses, shards, config=config, **system), "decoding", len(shards))
    return {key: words for result in results for key, words in result.items()}


class Tuner:
    """Judges models, trained without the development speakers, on those speakers."""

    def __init__(self, task: Task, dev: Speech) -> None:
        self.task, self.trainer, self.dev = task, task.trainer, task.scorable(dev)
        self._references: Transcripts = {}
        self._loaded: tuple[str, Recognizer] | None = None

    def error_rate(self, done: Done, decode: DecodeConfig, stage: int = 4) -> float:
        """In percent."""
        errors, words = self.errors(done, decode, stage)
        return 100 * errors / max(words, 1)

    def clearly_better(self, first: Done, second: Done, decode: DecodeConfig, stage: int = 4) -> bool:
        """Whether the first model wins by more than the root of the errors, which a new seed alone can give."""
        fewer, more = (self.errors(done, decode, stage)[0] for done in (first, second))
        return more - fewer > math.sqrt(more)

    def errors(self, done: Done, decode: DecodeConfig, stage: int = 4) -> tuple[int, int]:
        """The errors, and the words of the references."""
        task, language = self.task, self.task.scored

        def make(_: Path) -> tuple[int, int]:
            if not self._loaded or self._loaded[0] != done.key:
                self._loaded = done.key, recognizer_of(done, language, task, decode)
            references = self._references = self._references or task.references(self.dev)
            heard = task.mapped(recognise(self._loaded[1], self.dev.clips, self.trainer.jobs, decode))
            errors = sum(count_errors(words, heard[key]) for key, words in references.items())
            return errors, sum(map(len, references.values()))

        name = f"dev/{done.folder.name}@{decode.lm_weight:g},{decode.word_penalty:g}"
        return self.trainer.step(
            stage, name, [done.key, language.key, self.dev.key, decode, digest(task.score_map)], make
        ).value

    def weights(self, done: Done, stage: int = 4) -> DecodeConfig:
        """The language-model weight, then the word penalty, that suit a model."""
        settings = self.trainer.settings
        start = settings.decode if settings.corpus.unit == "word" else settings.phone_decode
        if self.task.scored.grammar.isolated or not settings.tune_weights:
            return start

        def smoothed(index: int) -> float:
            # A few hundred words make a ragged curve, whose lowest point is luck unless its neighbours agree.
            around = np.clip([index - 1, index, index, index + 1], 0, len(_LM_WEIGHTS) - 1)
            return sum(self.error_rate(done, changed(start, lm_weight=_LM_WEIGHTS[n]), stage) for n in around)

        index = int(np.abs(np.array(_LM_WEIGHTS) - start.lm_weight).argmin())
        for step in (-1, 1):
            while 0 <= index + step < len(_LM_WEIGHTS) and smoothed(index + step) < smoothed(index):
                index += step
        chosen = changed(start, lm_weight=_LM_WEIGHTS[index])
        rivals = [
            changed(chosen, word_penalty=start.word_penalty + penalty * chosen.lm_weight) for penalty in _PENALTIES
        ]
        rival = min(rivals, key=lambda config: self.error_rate(done, config, stage))
        return rival if self.error_rate(done, rival, stage) < 0.97 * self.error_rate(done, chosen, stage) else chosen
