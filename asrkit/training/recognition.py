"""Recognising a set of clips with a trained model."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from asrkit.adapt.frames import FrameAdaptation
from asrkit.corpus.speech import Speech
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.decode.decoder import DecodeConfig, Decoder
from asrkit.decode.lattice_paths import best_path, words_on
from asrkit.features.front_end import FrontEnd
from asrkit.hmm.lattice import WordLattice
from asrkit.hmm.search import SearchOptions
from asrkit.io.files import read_lines, write_text
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import Lexicon, read_lexicon
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.progress import progress
from asrkit.recognizer import Recognizer, adapt_to_hypotheses, recognise_shard
from asrkit.training.frame_adaptation import load_adaptation
from asrkit.training.grammars import Language
from asrkit.training.pronunciations import with_learnt_probabilities
from asrkit.training.training_set import LEXICON_FILE, TrainedModel, Workspace
from asrkit.workdir.digests import digest
from asrkit.workdir.steps import StepResult

Transcripts = dict[str, tuple[str, ...]]
HYPOTHESES_FILE = "hypotheses.txt"


class ModelInLanguage:
    """A trained model with a grammar. Its search graph is built once, whatever weights it is then used with."""

    def __init__(
        self,
        trained: TrainedModel,
        language: Language,
        vocabulary: Vocabulary,
        front_end: FrontEnd,
        pronunciation_counts: StepResult | None = None,
    ) -> None:
        self.trained, self.language, self.vocabulary, self.front_end = trained, language, vocabulary, front_end
        self._counts = pronunciation_counts
        self.key = digest([trained.key, language.key, self._counts and self._counts.value])
        self._loaded: Recognizer | None = None

    def _own_lexicon(self) -> Lexicon | None:
        path = self.trained.step.folder / LEXICON_FILE
        return read_lexicon(path) if path.exists() else None

    def word_lexicon(self) -> Lexicon:
        """The pronunciations that transcripts are aligned with, even if the language is of phones."""
        return self._own_lexicon() or self.vocabulary.lexicon

    def load(self) -> Recognizer:
        if self._loaded is None:
            lexicon = self._own_lexicon() or self.language.lexicon
            if self._counts:
                lexicon = with_learnt_probabilities(lexicon, self._counts)
            adaptation = load_adaptation(self.trained)
            model, grammar = self.trained.load(), self.language.grammar
            self._loaded = Recognizer(
                model, lexicon, grammar, self.front_end, adaptation=adaptation, guessed=self.vocabulary.guessed
            )
        return self._loaded


def blind_shards(clips: Iterable[Clip]) -> list[Shard]:
    """Shards without transcripts, so that none can reach a hypothesis."""
    return make_shards([clip._replace(words=()) for clip in clips], {}, 0)


def shard_hypotheses(
    shard: Shard, model: AcousticModel, adaptation: FrameAdaptation | None, decoder: Decoder, config: DecodeConfig
) -> Transcripts:
    words = recognise_shard(shard, model, decoder, config, adaptation).decoding.words
    return dict(zip((clip.id for clip in shard.clips), words, strict=True))


def _parts(recognizer: Recognizer) -> dict[str, Any]:
    """What a worker needs of it."""
    return {"model": recognizer.model, "adaptation": recognizer.adaptation, "decoder": recognizer.decoder}


def recognise(recognizer: Recognizer, clips: Sequence[Clip], config: DecodeConfig, jobs: Jobs) -> Transcripts:
    """Each clip's words."""
    shards = blind_shards(clips)
    results = progress(jobs.map(shard_hypotheses, shards, config=config, **_parts(recognizer)), "decoding", len(shards))
    return {key: words for result in results for key, words in result.items()}


def decode_speech(
    space: Workspace, name: str, model: ModelInLanguage, speech: Speech, config: DecodeConfig
) -> StepResult:
    """`recognise` as a step. `name` says what the speech is."""

    def make(folder: Path) -> None:
        if name == "test":
            space.announce(f"Decoding with {model.trained.name}")
        write_text(
            folder / HYPOTHESES_FILE,
            format_transcripts(recognise(model.load(), speech.clips, config, space.jobs), "\t"),
        )

    label = f"decode-{name}/{model.trained.name}@{config.lm_weight:g},{config.word_penalty:g}"
    return space.step(label, [model.key, speech.audio_key, config], make)


def _reweighted_hypotheses(
    shard: Shard,
    model: AcousticModel,
    adaptation: FrameAdaptation | None,
    decoder: Decoder,
    config: DecodeConfig,
    others: Sequence[DecodeConfig],
) -> list[Transcripts]:
    shard, model = adapt_to_hypotheses(shard, model, decoder, config, adaptation)
    lattices: list[WordLattice] = []
    wide = structs.replace(config, lattice_beam=config.beam / 2)
    decoder.search(model, shard.frames(model.pipeline), shard.bounds, wide, lattices)
    searched, words = config.options(model), decoder.grammar.ngram.words

    def heard(lattice: WordLattice, options: SearchOptions) -> tuple[str, ...]:
        arcs = lattice.arcs
        language = (options.lm_weight - searched.lm_weight) * arcs["language"]
        penalties = (options.word_penalty - searched.word_penalty) * (arcs["word"] >= 0)
        return tuple(words_on(best_path(lattice, arcs["score"] + language - penalties), words))

    pairs = list(zip(shard.clips, lattices, strict=True))
    return [{clip.id: heard(lattice, other.options(model)) for clip, lattice in pairs} for other in others]


def decode_reweighted(
    space: Workspace,
    name: str,
    model: ModelInLanguage,
    speech: Speech,
    config: DecodeConfig,
    others: Sequence[DecodeConfig],
) -> StepResult:
    """Search once, and write `<n>.txt` with the lattices' best paths under the weights of `others[n]`."""

    def make(folder: Path) -> None:
        recognizer, shards = model.load(), blind_shards(speech.clips)
        found = space.jobs.map(_reweighted_hypotheses, shards, config=config, others=others, **_parts(recognizer))
        results = progress(found, "decoding", len(shards))
        for number, parts in enumerate(zip(*results, strict=True)):
            write_text(folder / f"{number}.txt", format_transcripts(ChainMap(*parts), "\t"))

    label = f"weights-{name}/{model.trained.name}@{config.lm_weight:g},{config.word_penalty:g}"
    return space.step(label, [model.key, speech.audio_key, config, others], make)


def format_transcripts(transcripts: Mapping[str, Sequence[str]], separator: str = " ") -> str:
    """Kaldi's `text` format. Tabs keep a headword with spaces whole."""
    return "".join(separator.join([key, *transcripts[key]]) + "\n" for key in sorted(transcripts))


def read_hypotheses(step: StepResult, name: str = HYPOTHESES_FILE) -> Transcripts:
    return {key: tuple(words) for key, *words in (line.split("\t") for _, line in read_lines(step.folder / name))}
