"""All of a run's experiments: each fold, under each combination of swept values, with each seed."""

from collections.abc import Iterator, Mapping
from statistics import fmean

from asrkit.corpus.features import FeatureStore
from asrkit.corpus.splits import Split, make_splits
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.recipe.experiment import Experiment
from asrkit.recipe.settings import Settings
from asrkit.recipe.sweep import Variant, make_variants
from asrkit.systems.system import System
from asrkit.training.training_set import Workspace
from asrkit.workdir.digests import digest


class Grid:
    """`folds[fold][combination][seed]` is an experiment. Those that need the same step share it."""

    def __init__(self, settings: Settings, given: Mapping[str, System], store: FeatureStore) -> None:
        self._settings, self._given, self._store = settings, given, store
        self._space = Workspace(store.corpus.work, store.corpus.jobs)
        self._vocabularies: dict[object, Vocabulary] = {}
        self._splits: dict[object, list[Split]] = {}
        variants = make_variants(settings)
        self.folds = [
            [[self._experiment(fold, variant) for variant in seeds] for seeds in variants]
            for fold in range(settings.folds or 1)
        ]

    def __iter__(self) -> Iterator[Experiment]:
        return (experiment for fold in self.folds for seeds in fold for experiment in seeds)

    @property
    def firsts(self) -> list[Experiment]:
        """One experiment for each fold."""
        return [fold[0][0] for fold in self.folds]

    def chosen(self, name: str) -> list[list[Experiment]]:
        """For each fold, the seeds of the combination that its own development speakers favour for a system."""

        def dev_wer(seeds: list[Experiment]) -> float:
            return fmean(experiment.dev_wer(name) or 0 for experiment in seeds)

        return [min(fold, key=dev_wer) if len(fold) > 1 else fold[0] for fold in self.folds]

    def _experiment(self, fold: int, variant: Variant) -> Experiment:
        settings, space = variant.settings, self._space
        key = (settings.lexicon, settings.corpus)
        if key not in self._vocabularies:
            self._vocabularies[key] = Vocabulary(
                self._store.corpus, settings.lexicon, settings.folds > 0, settings.corpus
            )
        vocabulary = self._vocabularies[key]
        if key not in self._splits:
            self._splits[key] = make_splits(vocabulary, settings.corpus, settings.folds)
        if settings.folds:
            space = space.within(f"folds/{fold + 1}", f"fold {fold + 1}")
        values = variant.values | ({"seed": settings.seed} if settings.seed != self._settings.seed else {})
        if values:
            note = ", ".join(f"{key} = {value}" for key, value in values.items())
            space = space.within(f"sweep/{digest(values)[:8]}", note)
        return Experiment(self._splits[key][fold], variant, self._given, self._store, vocabulary, space)
