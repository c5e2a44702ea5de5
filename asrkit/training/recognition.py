"""Recognising a set of clips with a trained model."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from asrkit.adapt.frames import FrameAdaptation
from asrkit.corpus.speech import Speech
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.decode.decoder import DecodeConfig, Decoder
from asrkit.features.front_end import FrontEnd
from asrkit.io.files import read_lines, write_text
from asrkit.jobs import Jobs
from asrkit.lang.lexicon import Lexicon, read_lexicon
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Clip, Shard, make_shards
from asrkit.progress import progress
from asrkit.recognizer import Recognizer, recognise_shard
from asrkit.training.frame_adaptation import load_adaptation
from asrkit.training.grammars import Language
from asrkit.training.training_set import LEXICON_FILE, TrainedModel, Workspace
from asrkit.workdir.digests import digest
from asrkit.workdir.steps import StepResult

Transcripts = dict[str, tuple[str, ...]]
HYPOTHESES_FILE = "hypotheses.txt"


class ModelInLanguage:
    """A trained model with a grammar. Its search graph is built once, whatever weights it is then used with."""

    def __init__(self, trained: TrainedModel, language: Language, vocabulary: Vocabulary, front_end: FrontEnd) -> None:
        self.trained, self.language, self.vocabulary, self.front_end = trained, language, vocabulary, front_end
        self.key = digest([trained.key, language.key])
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


def recognise(recognizer: Recognizer, clips: Sequence[Clip], config: DecodeConfig, jobs: Jobs) -> Transcripts:
    """Each clip's words."""
    shards = blind_shards(clips)
    system = {"model": recognizer.model, "adaptation": recognizer.adaptation, "decoder": recognizer.decoder}
    results = progress(jobs.map(shard_hypotheses, shards, config=config, **system), "decoding", len(shards))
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


def format_transcripts(transcripts: Mapping[str, Sequence[str]], separator: str = " ") -> str:
    """Kaldi's `text` format. Tabs keep a headword with spaces whole."""
    return "".join(separator.join([key, *transcripts[key]]) + "\n" for key in sorted(transcripts))


def read_hypotheses(step: StepResult) -> Transcripts:
    return {
        key: tuple(words) for key, *words in (line.split("\t") for _, line in read_lines(step.folder / HYPOTHESES_FILE))
    }
