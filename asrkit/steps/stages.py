"""A recipe's stages. Each asks for its steps; those that are up to date cost nothing."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from asrkit.decode.decoder import Decoder
from asrkit.jobs import Jobs
from asrkit.model.acoustic import AcousticModel
from asrkit.progress import log
from asrkit.steps.corpus import Corpus, Inputs
from asrkit.steps.experiment import Experiment, System
from asrkit.steps.settings import Settings
from asrkit.steps.splits import check_separation, make_splits
from asrkit.steps.systems import PHONE_PAIRS, parts_of, system_names
from asrkit.steps.work import Work

STAGES = (
    "check the data and the lexicon",
    "compute features",
    "train base and align",
    "estimate transforms",
    "train a model on each transform",
    "adapt",
    "decode, score and report",
    "export to Kaldi",
)


class Recipe:
    """One stage of a run, in a work folder that the caller has claimed."""

    def __init__(
        self, inputs: Inputs, settings: Settings, work: Work, jobs: Jobs, name: str = "custom", command: str = ""
    ) -> None:
        self.work, self.name, self.command = work, name, command
        self.names = system_names(settings)
        self.corpus = Corpus(inputs, settings, work, jobs)
        self.settings = self.corpus.settings
        self.experiments = [Experiment(split) for split in make_splits(self.corpus)]

    def run(self) -> None:
        """Do the work's stage, after whatever is missing or out of date before it."""
        stages = [
            self.check,
            self.features,
            self.base,
            self.transforms,
            self.models,
            self.adapt,
            self.report,
            self.export,
        ]
        log.info(f"Stage {self.work.stage}: {STAGES[self.work.stage]}")
        for stage in stages[: self.work.stage + 1]:
            stage()

    def check(self) -> None:
        for name in self.corpus.inputs.sets:
            self.corpus.checked(name)
        self.corpus.lexicon_key  # noqa: B018  Asking for it checks the lexicon.
        keys = [self.corpus.checked(name).key for name in self.corpus.inputs.sets]
        self.work.step(0, "data/separation", keys, lambda _: check_separation(self.corpus), "data")

    def features(self) -> None:
        for name in self.corpus.inputs.sets:
            self.corpus.features(name)
            self.corpus.store_deltas(name)

    def base(self) -> None:
        self._check_grammar()
        for experiment in self.experiments:
            experiment.save(System("base", experiment.task.trainer.base, self.settings.decode, "none"), 2)
            experiment.task.trainer.release()

    def _check_grammar(self) -> None:
        """Meet the faults of an ARPA model before training, not after it."""
        corpus = self.corpus
        if corpus.inputs.lm:
            words = self.experiments[0].task.words

            def make(_: Path) -> None:
                model = AcousticModel.untrained(corpus.phones, corpus.base_pipeline())
                Decoder.build(words.grammar, words.lexicon, model)

            self.work.step(2, "train/grammar-check", words.key, make)

    @cached_property
    def _unsuited(self) -> dict[str, str]:
        """The systems that the kind of training data rules out."""
        one_speaker = "speaker" in self.settings.transforms.environments and any(
            len(each.split.tuning_train.speakers) < 2 for each in self.experiments
        )
        reasons = {}
        for name in self.names:
            parts = parts_of(name)
            if one_speaker and (name == "combined" or (parts and parts.transform in ("mhlda", "integ"))):
                reasons[name] = "it needs two or more training speakers"
            elif parts and parts.extra == "vtln" and not self.corpus.has_audio:
                reasons[name] = "it needs audio, and the training data has only features"
        return reasons

    @property
    def suited(self) -> list[str]:
        return [name for name in self.names if name not in self._unsuited]

    def transforms(self) -> None:
        wanted = [part for name in self.suited for part in (("hlda", "mhlda") if name == "combined" else (name,))]
        for experiment in self.experiments:
            experiment.tuner.task.words  # noqa: B018  Like base's twin for tuning, its grammar belongs to this stage.
            for trainer in (experiment.tuner.trainer, experiment.task.trainer):
                trainer.base  # noqa: B018  Asking for it trains it.
                for parts in filter(None, map(parts_of, wanted)):
                    for spec in experiment.candidates(parts):
                        if not spec.augmented:
                            trainer.tree(spec)
                            trainer.pipeline(spec)
                trainer.release()

    def obstacles(self) -> dict[str, str]:
        """The systems that cannot be built, with the reasons."""
        reasons = ((name, experiment.obstacle(name)) for name in self.names for experiment in self.experiments)
        return {name: reason for name, reason in reasons if reason} | self._unsuited

    def systems(self, up_to_stage: int = 5) -> Iterator[tuple[Experiment, System]]:
        obstacles = self.obstacles()
        for experiment in self.experiments:
            for name in self.names:
                if name != PHONE_PAIRS and name not in obstacles and experiment.stage_of(name) <= up_to_stage:
                    yield experiment, experiment.system(name)

    def models(self) -> None:
        for experiment in self.experiments:
            experiment.task.scored  # noqa: B018  A phone n-gram belongs to this stage.
            experiment.prepare(self.suited)
        for experiment, system in self.systems(4):
            experiment.save_tuned(system)

    def adapt(self) -> None:
        for experiment, system in self.systems():
            experiment.save_tuned(system)

    def report(self) -> None:
        from asrkit.steps.results import write_results

        write_results(self)

    def export(self) -> None:
        from asrkit.steps.export import export_system

        for experiment, system in self.systems():
            export_system(experiment, system)


def run_stage(
    stage: int, root: Path, inputs: Inputs, settings: Settings, jobs: Jobs, redo: bool = False, **labels: str
) -> None:
    """Run one stage in a claimed work folder."""
    Recipe(inputs, settings, Work(root, stage, redo), jobs, **labels).run()
