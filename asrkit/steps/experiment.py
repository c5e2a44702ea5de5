"""One split's systems: choosing each on development speakers, building it, saving it and testing it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace as changed

from asrkit.decode.decoder import DecodeConfig
from asrkit.io.files import read_lines, write_text
from asrkit.recognizer import TUNED, Recognizer, Tuned, load_speakers, write_json
from asrkit.steps import derive, enrol
from asrkit.steps.best import Choice, best_start, choose_best, mmi_passes, tied_mixtures, tied_pdfs
from asrkit.steps.corpus import Speech
from asrkit.steps.recognise import Tuner, recognise, recognizer_of
from asrkit.steps.splits import Split
from asrkit.steps.systems import Parts, enrolment_words, parts_of
from asrkit.steps.task import Language, Task, Transcripts
from asrkit.steps.trainer import Spec, Trainer
from asrkit.steps.work import Done, digest

_FORMS = ("diagonal", "full")


@dataclass(frozen=True)
class System:
    """A built system."""

    name: str
    model: Done
    decode: DecodeConfig
    condition: str
    dev_wer: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    speakers: Done | None = None  # MLLR transforms

    @property
    def key(self) -> str:
        return digest([self.model.key, self.speakers and self.speakers.key])


def format_transcripts(transcripts: Mapping[str, Sequence[str]]) -> str:
    """Kaldi's `text` format."""
    return "".join(" ".join([key, *transcripts[key]]) + "\n" for key in sorted(transcripts))


class Experiment:
    """Every system has a twin, trained without the development speakers, on which its settings are chosen."""

    def __init__(self, split: Split) -> None:
        self.split, self.corpus, self.settings = split, split.corpus, split.corpus.settings
        self._systems: dict[str, System] = {}

    @cached_property
    def task(self) -> Task:
        return Task(Trainer(self.corpus, self.split.train, self.split.sources, self.split.prefix))

    @cached_property
    def tuner(self) -> Tuner:
        split = self.split
        if split.tuning_train is split.train:
            return Tuner(self.task, split.dev)
        return Tuner(
            Task(Trainer(self.corpus, split.tuning_train, split.sources, f"{split.prefix}tuning/", True)), split.dev
        )

    @cached_property
    def test(self) -> Speech:
        return self.task.scorable(self.split.test)

    def candidates(self, parts: Parts) -> list[Spec]:
        """The models that a composed name may stand for: one for each covariance form, where that is open."""
        settings, augmented = self.settings, self.settings.transforms.augmented
        spec = Spec(parts.plain_name, settings.train, settings.cmn, parts.transform, augmented=augmented)
        if parts.spliced:
            spec = changed(spec, context=settings.transforms.context, dim=settings.transforms.spliced_dim)
        if parts.plain_name == "base":
            return [changed(spec, augmented=False)]
        if parts.tied:
            mixtures = tied_mixtures(self.task.trainer, settings.tied.train.mixtures)
            spec = changed(
                spec, train=changed(settings.tied.train, mixtures=mixtures), pdfs=tied_pdfs(self.task.trainer)
            )
        if parts.transform not in ("hlda", "mhlda", "integ"):
            return [spec]
        forms = _FORMS if settings.transforms.choose_form else [settings.hlda.form]
        return [changed(spec, name=f"{spec.name}-{form}", form=form) for form in forms]

    @cached_property
    def base_weights(self) -> DecodeConfig:
        """Monophones on delta features all share these, so that only their transforms differ."""
        return self.tuner.weights(self.tuner.trainer.base)

    def chosen_spec(self, parts: Parts) -> tuple[Spec, DecodeConfig, dict[str, Any]]:
        specs, twins = self.candidates(parts), self.tuner.trainer
        decode = self.tuner.weights(twins.model(specs[0])) if parts.tied or parts.spliced else self.base_weights
        rates = {spec.form: self.tuner.error_rate(twins.model(spec), decode) for spec in specs}
        spec = min(specs, key=lambda spec: rates[spec.form])
        return spec, decode, {"form": spec.form, "dev_wer_by_form": rates} if len(specs) > 1 else {}

    def _choice(self, name: str) -> Choice:
        settings = self.settings
        if name in ("best", "best-adapted"):
            return choose_best(self.tuner, self.task.trainer, adapted=name == "best-adapted")
        if name == "whole-word":
            return Choice(lambda task: derive.whole_words(task.trainer), self.base_weights)
        if name == "base-wide":
            # As many means and variances as integ has on its 69 dimensions.
            wide = Spec(name, changed(settings.train, mixtures=round(settings.train.mixtures * 69 / 39)), settings.cmn)
            return Choice(lambda task: task.trainer.model(wide), self.base_weights)
        if name == "combined":
            specs = [self.chosen_spec(Parts(False, False, part, ""))[0] for part in ("hlda", "mhlda")]
            return Choice(
                lambda task: derive.combined(task.trainer, list(map(task.trainer.model, specs))), self.base_weights
            )
        parts = parts_of(name) or Parts(False, False, "none", "")
        spec, decode, details = self.chosen_spec(parts)
        passes = mmi_passes(self.tuner, spec, self.tuner.trainer.model(spec), decode) if parts.extra == "mmi" else 0
        extras: dict[str, Callable[[Task, Done], Done]] = {
            "": lambda task, done: done,
            "mmi": lambda task, done: derive.discriminative(task, spec, done, decode, passes),
            "sat": lambda task, done: derive.adaptively_trained(task.trainer, spec, done),
            "fmllr": lambda task, done: derive.with_fmllr(task.trainer, spec, done, per_speaker=True),
            "basis-fmllr": lambda task, done: derive.with_fmllr(task.trainer, spec, done, per_speaker=False),
            "vtln": lambda task, done: derive.with_vtln(task.trainer, done),
        }
        details |= {"mmi_passes": passes} if parts.extra == "mmi" else {}
        return Choice(lambda task: extras[parts.extra](task, task.trainer.model(spec)), decode, details)

    def stage_of(self, name: str) -> int:
        """The stage that builds a system."""
        return 5 if name.startswith("mllr") or name.endswith(("sat", "fmllr", "vtln", "adapted")) else 4

    def prepare(self, names: Sequence[str]) -> None:
        """Do stage 4's share of the systems that stage 5 finishes."""
        for name in names:
            if name == "best-adapted":
                self.task.trainer.model(best_start(self.tuner, self.task.trainer)[0])
            elif name.startswith("mllr"):
                self.base_weights  # noqa: B018  Asking for them tunes them.
            elif (parts := parts_of(name)) and self.stage_of(name) == 5:
                self.task.trainer.model(self.chosen_spec(parts)[0])

    def obstacle(self, name: str) -> str | None:
        """Why this corpus cannot give a system."""
        if words := enrolment_words(name):
            sets = enrol.enrolment_sets(self.split, words)
            if not sets:
                return "the corpus has no enrolment words"
            smaller = [n for n in self.settings.mllr.enrolment_words if n < words and "mllr" in self.settings.systems]
            most = max(sum(len(c.words) for c in own) for own in enrol.enrolment_sets(self.split, 2**62).values())
            if smaller and most <= max(smaller):
                return f"no speaker has more than {most} enrolment words"
        if name == "whole-word" and not self.task.scored.grammar.isolated:
            return "it needs an isolated-word task"
        return None

    def system(self, name: str) -> System:
        if name not in self._systems:
            self._systems[name] = self._adapted_base(name) if name.startswith("mllr") else self._build(name)
            self.task.trainer.release()
            self.tuner.trainer.release()
        return self._systems[name]

    def _build(self, name: str) -> System:
        choice = self._choice(name)
        dev_wer = self.tuner.error_rate(choice.build(self.tuner.task), choice.decode, self.stage_of(name))
        if self.tuner.task is not self.task:
            self.tuner.trainer.release()
        knows_speaker = name.endswith(("sat", "adapted")) or (
            name.endswith("fmllr") and not name.endswith("basis-fmllr")
        )
        condition = "unsupervised" if knows_speaker or (self.settings.cmn == "spk" and name != "best") else "none"
        return System(name, choice.build(self.task), choice.decode, condition, dev_wer, choice.details)

    def _adapted_base(self, name: str) -> System:
        base = System(name, self.task.trainer.base, self.base_weights, "unsupervised")
        if words := enrolment_words(name):
            speakers = enrol.supervised(self.split, self.task, words)
            details = {"enrolment_words": words, "enrolment_words_used": speakers.value}
            return replace(base, condition="enrolled", details=details, speakers=speakers)
        return replace(base, speakers=enrol.unsupervised(self.test.clips, self.test.key, self.task, base.decode))

    def recognizer(self, system: System, language: Language) -> Recognizer:
        recognizer = recognizer_of(system.model, language, self.task, system.decode)
        if system.speakers:
            return replace(recognizer, speakers=load_speakers(system.speakers.folder / enrol.SPEAKERS_FILE))
        return recognizer

    def save(self, system: System, stage: int) -> Done:
        """exp/<system>, without the weights that tuning chose."""
        name, language, untuned = f"exp/{system.name}", self.task.words, replace(system, decode=self.settings.decode)

        def make(folder: Path) -> None:
            self.recognizer(untuned, language).save(folder)
            self.corpus.work.discard(f"{self.split.prefix}{name}/tuned")

        return self.task.trainer.step(
            stage, name, [system.key, language.key, self.corpus.front_end, untuned.decode], make
        )

    def save_tuned(self, system: System) -> Done:
        """exp/<system>, complete. Weights that were tuned on phones do not suit its word grammar."""
        stage, place = self.stage_of(system.name), f"{self.split.prefix}exp/{system.name}"
        saved = self.save(system, 2 if system.name == "base" else stage)
        decode = system.decode if self.settings.corpus.unit == "word" else self.settings.decode
        tuned = Tuned(decode.lm_weight, decode.word_penalty)
        return self.corpus.work.step(
            stage, f"{place}/tuned", [saved.key, tuned], lambda out: write_json(out / TUNED, tuned), place
        )

    def tested(self, system: System) -> Done:
        """hyp/<system>.txt. The step's value is the model's Gaussians and dimension."""
        language, jobs = self.task.scored, self.corpus.jobs

        def make(folder: Path) -> tuple[int, int]:
            self.task.trainer.announce(f"Decoding with {system.name}")
            recognizer = self.recognizer(system, language)
            heard = (enrol.recognise_adapted if system.speakers else recognise)(recognizer, self.test.clips, jobs)
            write_text(folder / f"{system.name}.txt", format_transcripts(self.task.mapped(heard)))
            return recognizer.model.gmm.n_gaussians, recognizer.model.pipeline.dim

        inputs = [system.key, language.key, self.test.key, system.decode, digest(self.task.score_map)]
        return self.corpus.work.step(
            6, f"{self.split.prefix}hyp/{system.name}", inputs, make, f"{self.split.prefix}hyp"
        )

    def hypotheses(self, system: System) -> Transcripts:
        lines = (line.split() for _, line in read_lines(self.tested(system).folder / f"{system.name}.txt"))
        return {key: tuple(words) for key, *words in lines}
