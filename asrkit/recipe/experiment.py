"""One split under one variant of the settings: its systems, tuned, built and tested."""

from collections.abc import Mapping
from dataclasses import replace

from asrkit.corpus.features import FeatureStore
from asrkit.corpus.splits import Split
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.features.front_end import FrontEnd
from asrkit.features.mfcc import MfccConfig
from asrkit.model import whole_word
from asrkit.recipe.sweep import Variant
from asrkit.systems.evaluation import Evaluator
from asrkit.systems.front_ends import find_front_end
from asrkit.systems.names import expand_names, named_system, split_name
from asrkit.systems.settings import SystemSettings
from asrkit.systems.system import AverageWith, System, Vtln, WholeWords
from asrkit.systems.tuning import TunedSystem, Tuner
from asrkit.training.training_set import Workspace

_ALL_WORDS = 2**62


class Experiment:
    """Systems go by name: those of the settings, and the `given` ones, which were passed as values."""

    def __init__(
        self,
        split: Split,
        variant: Variant,
        given: Mapping[str, System],
        store: FeatureStore,
        vocabulary: Vocabulary,
        space: Workspace,
    ) -> None:
        self.split, self.variant, self.settings, self._given = split, variant, variant.settings, given
        self.tuner = Tuner(split, store, vocabulary, self.settings.corpus, self.settings.seed, space)
        self.builder, self.space = self.tuner.final, space
        self.test = Evaluator(self.builder, "test", split.test, split.enrolment)
        self._systems: dict[str, System] = {}
        self._tuned: dict[str, TunedSystem] = {}

    def front_end(self, settings: SystemSettings) -> FrontEnd:
        return find_front_end(settings, self.tuner)

    def base(self) -> System:
        """The run's monophones, which also label phones for scoring."""
        base = named_system("base", self.settings, self.front_end)
        self.test.labeller = self.tuner.dev.labeller = base
        return base

    def system(self, name: str) -> System:
        """A system before tuning. Its models are named without its extras, as other systems may share them."""
        if name not in self._systems:
            if given := self._given.get(name):
                self._systems[name] = replace(given, front_end=given.front_end or self.front_end(self.settings))
            else:
                system = named_system(name, self.settings, self.front_end)
                self._systems[name] = replace(system, name=split_name(name)[0])
        return self._systems[name]

    def tuned(self, name: str) -> TunedSystem:
        if name not in self._tuned:
            self._tuned[name] = self.tuner.tune(self.system(name))
        return self._tuned[name]

    def dev_wer(self, name: str) -> float | None:
        """MLLR is tried on development speakers only in a sweep or with several seeds, as nothing else needs it."""
        system = self.tuned(name).system
        if system.mllr and not self.settings.sweep and self.settings.seeds == 1:
            return None
        return self.tuner.dev.error_rate(system)

    def release(self) -> None:
        """Free the frames and the search graphs that are held."""
        self.space.resident.clear()
        self.test.release()
        self.tuner.dev.release()

    def obstacle(self, name: str) -> str | None:
        """Why this corpus cannot give a system."""
        system = self.system(name)
        if reason := self._training_obstacle(system):
            return reason
        if not (system.mllr and system.mllr.words):
            return None
        if not self.test.can_enrol():
            return "the corpus has no enrolment words"
        most = max(len(each.words) for each in self.test.enrolment_plan(system, _ALL_WORDS).enrolments)
        if not most:
            return "the corpus has no enrolment words"
        # Of the sizes that `mllr` stands for, those past the first to take all words would repeat it.
        is_implied = name not in self.settings.systems and name in expand_names(self.settings.systems, self.settings)
        if is_implied and any(most <= size < system.mllr.words for size in self.settings.mllr.enrolment_words):
            return f"no speaker has more than {most} enrolment words"
        return None

    def _training_obstacle(self, system: System) -> str | None:
        kinds = system.transform.environment_kinds() if system.transform else ()
        if "speaker" in kinds and len(self.split.dev_train.speakers) < 2:
            return "it needs two or more training speakers"
        others = [system.align_from] if system.align_from else []
        for refinement in system.refinements:
            match refinement:
                case Vtln() if not (isinstance(system.front_end, MfccConfig) and system.front_end.warped(1.0)):
                    return "it needs audio, and MFCCs of the `kaldi` backend"
                case WholeWords() if reason := whole_word.unavailable():
                    return reason
                case WholeWords() if self.settings.corpus.unit == "phone" or not self.builder.words().isolated:
                    return "it needs an isolated-word task"
                case AverageWith(other):
                    others.append(other)
        return next(filter(None, map(self._training_obstacle, others)), None)
