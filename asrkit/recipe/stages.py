"""A recipe's stages. Each asks for its steps; those that are up to date cost nothing."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from asrkit.corpus.config import CorpusFiles
from asrkit.corpus.corpus import Corpus
from asrkit.corpus.features import FeatureStore
from asrkit.corpus.speech import Subset
from asrkit.errors import AsrkitError
from asrkit.features.encoder import unload_encoders
from asrkit.jobs import Jobs
from asrkit.progress import log
from asrkit.recipe.export import export_system
from asrkit.recipe.grid import Grid
from asrkit.recipe.inputs import check_grammar, store_deltas
from asrkit.recipe.leakage import Caveat, find_caveats, refuse_tuning_on_test
from asrkit.recipe.products import keep_other_corpus, publish_transform, save_model, save_untuned
from asrkit.recipe.results import RunRecord, write_results
from asrkit.recipe.settings import PHONE_PAIRS, Settings
from asrkit.recipe.sweep import make_variants
from asrkit.systems.names import check_own_names, expand_names, named_system
from asrkit.systems.system import AverageWith, System
from asrkit.systems.tuning import alternative_of
from asrkit.training.alignment import check_alignment
from asrkit.training.layer_choice import discard_sample_states
from asrkit.workdir.steps import WorkDir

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


def system_names(settings: Settings, given: Sequence[System] = ()) -> list[str]:
    """The recognisers to build, after every check of the settings that needs no data."""
    own = [system.name for system in given]
    if len(set(own)) < len(own):
        raise AsrkitError("Two systems have the same name. Give each its own.")
    # The report needs a recogniser to describe.
    names = [name for name in expand_names([*settings.systems, *own], settings) if name != PHONE_PAIRS] or ["base"]
    for variant, *_ in make_variants(settings):
        check_own_names(variant.settings)
        for name in names:
            if name not in own:
                named_system(name, variant.settings)
    return names


class Recipe:
    """A run, in a work folder that the caller has claimed. `given` are systems beside those that settings name."""

    def __init__(
        self,
        files: CorpusFiles,
        settings: Settings,
        work: WorkDir,
        jobs: Jobs,
        given: Sequence[System] = (),
        name: str = "custom",
        command: str = "",
    ) -> None:
        self.settings, self.work, self.name, self.command = settings, work, name, command
        self.names, self._given = system_names(settings, given), {system.name: system for system in given}
        self.corpus = Corpus(files, settings.audio, work, jobs)
        self.store = FeatureStore(self.corpus, self.corpus.default_front_end(settings.mfcc))
        self.grid = Grid(settings, self._given, self.store)
        self.obstacles: dict[str, str] = {}  # The systems that cannot be built, with the reasons.
        self._caveats: list[Caveat] = []
        self._first_stage = 0

    @property
    def buildable(self) -> list[str]:
        return [name for name in self.names if name not in self.obstacles]

    def run(self, first: int = 0, last: int = len(STAGES) - 1, redo: bool = False) -> None:
        """Do these stages, after whatever is missing or out of date before them. With `redo`, they are done anew."""
        self._first_stage = first
        stages = [
            self._check,
            self._compute_features,
            self._train_base,
            self._estimate_transforms,
            self._train_models,
            self._adapt,
            self._report,
            self._export,
        ]
        for number, stage in enumerate(stages[: last + 1]):
            if number >= first:
                log.info(f"Stage {number}: {STAGES[number]}")
            self.work.enter_stage(number, redo=redo and number >= first, is_catching_up=number < first)
            stage()

    def _check(self) -> None:
        keep_other_corpus(self.corpus)
        for name in self.corpus.sets:
            self.corpus.check(name, self.store.main.sample_rate, is_training=name == "train" or self.settings.folds > 0)
        self.grid.firsts[0].builder.vocabulary.report_unknown_words(self.settings.corpus)
        for experiment in self.grid.firsts:
            refuse_tuning_on_test(experiment)

    def _compute_features(self) -> None:
        whole = Subset({name: data.utterances for name, data in self.corpus.sets.items()})
        front_ends = [
            experiment.builder.front_end(system)
            for experiment in self.grid
            for system in [experiment.base(), *map(experiment.system, self.names)]
        ]
        discard_sample_states(self.work)
        self.store.share_encoders(front_ends)
        for front_end in front_ends:
            for name in whole.parts:
                self.store.features(name, front_end)
        unload_encoders()
        store_deltas(self.grid.firsts[0])

    def _train_base(self) -> None:
        check_grammar(self.grid.firsts[0])
        self._caveats = find_caveats(self.grid.firsts)
        for experiment in self.grid:
            self.obstacles |= {name: reason for name in self.names if (reason := experiment.obstacle(name))}
            for name in self.buildable:
                experiment.tuner.check_sizes(experiment.system(name))
        for experiment in self.grid:
            base = experiment.base()
            check_alignment(experiment.builder.aligned(base, base), f"{experiment.space.prefix}train/base")
            if experiment in self.grid.firsts and not self.settings.sweep and "base" not in self._given:
                save_untuned(experiment, "base", base)

    def _estimate_transforms(self) -> None:
        for experiment in self.grid:
            systems = [experiment.system(name) for name in self.buildable]
            systems += [
                each.other for system in systems for each in system.refinements if isinstance(each, AverageWith)
            ]
            candidates: dict[str, System] = {}
            for system in systems:
                if system.transform:
                    sized = experiment.tuner.sized(system)
                    other = alternative_of(sized, "other-form") if "other-form" in system.alternatives else sized
                    candidates |= {sized.name: sized, other.name: other}
            for candidate in candidates.values():
                publish_transform(experiment, candidate, is_wanted=self._first_stage <= 3)

    def _train_models(self) -> None:
        for experiment in self.grid:
            for name in self.buildable:
                system = experiment.system(name)
                early = tuple(takewhile(lambda each: each.stage == 4, system.refinements))
                if early == system.refinements:
                    experiment.dev_wer(name)
                experiment.builder.model(experiment.tuner.tune(replace(system, refinements=early)).system)
            experiment.release()
        self._save_models(stage=4)

    def _adapt(self) -> None:
        for experiment in self.grid:
            for name in self.buildable:
                experiment.dev_wer(name)
                experiment.builder.model(experiment.tuned(name).system)
            experiment.release()
        self._save_models(stage=5)

    def _save_models(self, stage: int) -> None:
        for name in self.buildable:
            for experiment, *_ in self.grid.chosen(name) if self.grid.firsts[0].system(name).stage == stage else ():
                save_model(experiment, name)
                experiment.release()

    def _report(self) -> None:
        if not self.buildable:
            reasons = "; ".join(sorted(set(self.obstacles.values())))
            raise AsrkitError(f"No system can be built: {reasons}. Add base to --systems.")
        record = RunRecord(self.name, self.command, self.settings, STAGES, self.obstacles, self._caveats)
        write_results(self.grid, self.buildable, record)

    def _export(self) -> None:
        for name in self.buildable:
            for experiment, *_ in self.grid.chosen(name):
                export_system(experiment, name)
