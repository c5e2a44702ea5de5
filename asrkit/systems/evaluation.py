"""Recognising development or test speech with a system, and counting its errors."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from asrkit.corpus.speech import Speech, Subset
from asrkit.corpus.splits import thinned
from asrkit.decode.decoder import DecodeConfig
from asrkit.io.files import read_lines
from asrkit.model.align import Alignment, align_shard
from asrkit.model.shards import Shard, make_shards
from asrkit.scoring import count_errors
from asrkit.systems.builder import Builder
from asrkit.systems.system import System
from asrkit.training.enrolment import (
    EnrolmentPlan,
    cross_enrolment_plan,
    decode_enrolled,
    supervised_plan,
    unsupervised_plan,
)
from asrkit.training.grammars import Language, knows_sentences, phone_language, stand_in_language
from asrkit.training.phone_labels import phone_transcripts
from asrkit.training.recognition import ModelInLanguage, Transcripts, decode_reweighted, decode_speech, read_hypotheses
from asrkit.workdir.steps import StepResult


def _percent(errors: int, words: int) -> float:
    return 100 * errors / max(words, 1)


class Evaluator:
    """Tests a builder's systems on one subset, called `dev` or `test`.

    Where phones are scored, the system `labeller` chooses among pronunciations, for the references and the n-gram.
    """

    def __init__(self, builder: Builder, name: str, subset: Subset, enrolment: Subset) -> None:
        self.builder, self.name, self.config = builder, name, builder.config
        # A sentence with a word that the lexicon lacks has no phones to be scored against.
        self.subset = subset.where(builder.vocabulary.knows) if self.config.unit == "phone" else subset
        tested = {(each.audio, each.features) for each in subset}
        self.enrolment = enrolment.where(lambda u: u.speaker in subset.speakers and (u.audio, u.features) not in tested)
        self.labeller = System("base")
        path = builder.store.corpus.files.score_map
        self.score_map = (
            {first: rest for first, *rest in (line.split() for _, line in read_lines(path))} if path else {}
        )
        self._speech: dict[str, Speech] = {}
        self._errors: dict[str, tuple[int, int]] = {}
        self._language: Language | None = None
        self._references: Transcripts | None = None
        self._last_model: ModelInLanguage | None = None

    def speech(self, system: System) -> Speech:
        front_end = self.builder.front_end(system)
        key = self.builder.store.front_end_key(front_end)
        if key not in self._speech:
            speech = self.builder.speech(self.subset, system)
            is_dev = self.name == "dev"
            self._speech[key] = (
                thinned(speech, front_end.frame_shift, self.config.max_dev_minutes) if is_dev else speech
            )
        return self._speech[key]

    def lm_knows_sentences(self) -> bool:
        """Whether the user's language model was made from this subset's text."""
        builder = self.builder
        if not builder.store.corpus.files.lm:
            return False
        sentences = [builder.vocabulary.words(utterance) for utterance in self.subset]
        return knows_sentences(builder.space, builder.words(), sentences, builder.sentences())

    def language(self) -> Language:
        """The language that errors are counted in."""
        self._language = self._language or self._make_language()
        return self._language

    def _make_language(self) -> Language:
        builder = self.builder
        if self.config.unit == "phone":
            aligned = builder.aligned(self.labeller, self.labeller)
            spelled = phone_transcripts(aligned.data.local_shards(), aligned.alignments(), builder.vocabulary)
            return phone_language(builder.space, builder.vocabulary, [*spelled.values()], self.config.phone_ngram_order)
        if self.name == "dev" and self.lm_knows_sentences():
            builder.space.announce("Your LM knows the development sentences, so an n-gram made without them tunes")
            return stand_in_language(builder.space, builder.words(), builder.sentences(), self.config.ngram_order)
        return builder.words()

    def search_config(self, system: System) -> DecodeConfig:
        return system.phone_decode if self.config.unit == "phone" else system.decode

    def can_enrol(self) -> bool:
        """Development speakers without enrolment words of their own enrol on each other's utterances."""
        return bool(self.enrolment) or self.config.cross_enrolment or self.name == "dev"

    def enrolment_plan(self, system: System, words: int | None) -> EnrolmentPlan:
        tested, seed = self.speech(system), self.builder.seed
        if words is None:
            return unsupervised_plan(tested)
        if self.enrolment:
            return supervised_plan(tested, self.builder.speech(self.enrolment, system), words, seed)
        return cross_enrolment_plan(tested, words, seed)

    def _model(self, system: System) -> ModelInLanguage:
        model = self.builder.in_language(system, self.language())
        if self._last_model is None or self._last_model.key != model.key:
            self._last_model = model
        return self._last_model

    def decode(self, system: System) -> StepResult:
        """The step that holds the hypotheses and, with MLLR, the speakers' transforms."""
        model, space = self._model(system), self.builder.space
        if mllr := system.mllr:
            name = f"{self.name}/{model.trained.name}-mllr-{mllr.words or 'unsupervised'}"
            plan = self.enrolment_plan(system, mllr.words)
            return decode_enrolled(space, name, model, plan, self.search_config(system), mllr.config)
        return decode_speech(space, self.name, model, self.speech(system), self.search_config(system))

    def hypotheses(self, system: System) -> Transcripts:
        return self._scored(read_hypotheses(self.decode(system)))

    def _scored(self, found: Mapping[str, Sequence[str]]) -> Transcripts:
        if self.config.unit == "word":
            found = {key: self.builder.vocabulary.scored(words) for key, words in found.items()}
        return self._mapped(found)

    def reweighted_error_rate(self, system: System, configs: list[DecodeConfig]) -> Callable[[DecodeConfig], float]:
        """The error rate under any of these weights, from the lattices of one search."""
        model, speech = self._model(system), self.speech(system)
        step = decode_reweighted(self.builder.space, self.name, model, speech, self.search_config(system), configs)

        @cache
        def error_rate(config: DecodeConfig) -> float:
            return _percent(*self._counted(self._scored(read_hypotheses(step, f"{configs.index(config)}.txt"))))

        return error_rate

    def references(self) -> Transcripts:
        if self._references is None:
            vocabulary = self.builder.vocabulary
            if self.config.unit == "phone":
                spoken = phone_transcripts(*self.label(self.speech(self.labeller)), vocabulary)
            else:
                spoken = {utterance.id: vocabulary.reference(utterance) for utterance in self.subset}
            self._references = self._mapped(spoken)
        return self._references

    def label(self, speech: Speech) -> tuple[list[Shard], list[Alignment]]:
        """Transcribed speech, as the labeller aligns it."""
        shards, model = make_shards(speech.clips, self.builder.vocabulary.lexicon, 0), self.builder.model(self.labeller)
        return shards, list(self.builder.space.jobs.map(align_shard, shards, model=model.load()))

    def errors(self, system: System) -> tuple[int, int]:
        """The errors, and the words of the references."""
        key = self.decode(system).key
        if key not in self._errors:
            self._errors[key] = self._counted(self.hypotheses(system))
        return self._errors[key]

    def _counted(self, hypotheses: Transcripts) -> tuple[int, int]:
        references = self.references()
        pairs = [(references[name], words) for name, words in hypotheses.items() if name in references]
        return sum(count_errors(*pair) for pair in pairs), sum(len(spoken) for spoken, _ in pairs)

    def error_rate(self, system: System) -> float:
        """In percent."""
        return _percent(*self.errors(system))

    def release(self) -> None:
        """Free the model and the search graph that were last used."""
        self._last_model = None

    def _mapped(self, transcripts: Mapping[str, Sequence[str]]) -> Transcripts:
        """Transcripts in the symbols that are scored."""
        return {
            key: tuple(symbol for word in words for symbol in self.score_map.get(word, [word]))
            for key, words in transcripts.items()
        }
