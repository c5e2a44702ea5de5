"""Settling what a system leaves open, on development models that never heard the development speakers."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs

from asrkit.corpus.config import CorpusConfig
from asrkit.corpus.features import FeatureStore
from asrkit.corpus.splits import Split
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.decode.decoder import DecodeConfig
from asrkit.errors import AsrkitError
from asrkit.features.front_end import StoredFeatures
from asrkit.model.train import TrainConfig
from asrkit.systems.builder import Builder
from asrkit.systems.evaluation import Evaluator
from asrkit.systems.system import Alternative, AverageWith, Mmi, Sat, System
from asrkit.systems.weights import ErrorRate, weights_by_lattices, weights_by_search
from asrkit.training.training_set import Workspace
from asrkit.transforms.methods import Hlda, Integration

_FRAMES_FOR_DOUBLE_MIXTURES = 10_000_000
_SPEAKERS_TO_CHOOSE = 3
_MANY_WORDS = 1000
_MAX_LATTICE_FRAMES = 4000  # Making a lattice takes up to 0.2 MB for each.


class TunedSystem(NamedTuple):
    """A system with nothing left open, and the choices that the report shows."""

    system: System
    details: dict[str, Any]


def tied_states(frames: int) -> int:
    """About 450 for 40 minutes of speech, 1,900 for five hours, and 8,700 for a hundred."""
    return round(math.sqrt(frames) * min(max(0.078 * frames**0.2, 0.9), 1.45))


def alternative_of(system: System, alternative: Alternative) -> System:
    """The system with one change, or as it is if that does not apply."""
    transform = system.transform
    if alternative == "smaller" and system.tree:
        tree = structs.replace(system.tree, pdfs=system.tree.pdfs // 2)
        return replace(system, name=f"{system.name}-smaller", tree=tree)
    if alternative == "no-cmn" and system.cmn != "none":
        return replace(system, name=f"{system.name}-no-cmn", cmn="none")
    if alternative == "other-form" and isinstance(transform, Hlda | Integration):
        other = transform.with_form("full" if transform.form == "diagonal" else "diagonal")
        return replace(system, name=f"{system.name}-{other.form}", transform=other)
    return system


class Tuner:
    """One split's builders: the `final` one, and the one of development models, which `dev` judges."""

    def __init__(
        self,
        split: Split,
        store: FeatureStore,
        vocabulary: Vocabulary,
        config: CorpusConfig,
        seed: int,
        space: Workspace,
    ) -> None:
        self.final = development = Builder(split.train, store, vocabulary, config, seed, space)
        if split.dev_train is not split.train:
            dev_space = space.within("tuning", "development model")
            development = Builder(split.dev_train, store, vocabulary, config, seed, dev_space)
        self.dev = Evaluator(development, "dev", split.dev, split.enrolment)

    def check_sizes(self, system: System) -> None:
        """Refuse, before any training, a transform that asks for more rows than its frames have."""
        if system.transform:
            system.transform.sized(self.final.input_pipeline(system).dim)

    def sized(self, system: System) -> System:
        """With an aligner if it needs one, and with the sizes that the amount of training speech suggests."""
        front_end, aligner = self.final.front_end(system), system.align_from
        if not (self.final.store.corpus.has_audio or isinstance(front_end, StoredFeatures)):
            raise AsrkitError(f"The front end {front_end.name} needs audio, and the training data has only features.")
        if isinstance(front_end, StoredFeatures):
            system = replace(system, copies=())
        if not aligner and (system.transform or system.tree or system.context or system.copies):
            aligner = System("base", cmn=system.cmn, deltas=system.deltas, tune_weights=system.tune_weights)
        if aligner:
            aligning = None if aligner.align_from else front_end.aligning_front_end()
            aligner = replace(aligner, front_end=aligning or front_end)
            needs_tuning = aligner.alternatives or aligner.refinements
            system = replace(system, align_from=self.tune(aligner).system if needs_tuning else self.sized(aligner))
        if system.transform:
            system = replace(system, transform=system.transform.sized(self.final.input_pipeline(system).dim))
        if not system.tree:
            return system
        frames = self.final.training_set(replace(system, copies=())).speech.n_frames
        growth = 2 if system.tree.double_mixtures and frames > _FRAMES_FOR_DOUBLE_MIXTURES else 1
        worth = 1 + len(system.copies) / 2  # A perturbed frame is worth half of a new one.

        def scaled(train: TrainConfig) -> TrainConfig:
            counts = {name: worth * getattr(train, name) for name in ("frames_per_gaussian", "family_prior")}
            return structs.replace(train, mixtures=growth * train.mixtures, **counts)

        refinements = tuple(
            replace(each, train=scaled(each.train)) if isinstance(each, Sat) and each.train else each
            for each in system.refinements
        )
        tree = structs.replace(system.tree, pdfs=system.tree.pdfs or tied_states(frames))
        return replace(system, tree=tree, train=scaled(system.train), refinements=refinements)

    def tune(self, system: System) -> TunedSystem:
        """Choose the weights, then among the alternatives, then each refinement's open settings.

        MMI changes the scale of the scores, so with it the weights wait until it is done.
        """
        system = self.sized(system)
        chosen = system.unrefined()
        if not any(isinstance(each, Mmi) for each in system.refinements):
            chosen = self._with_weights(chosen)
        details: dict[str, Any] = {}
        # What suits one or two speakers and their microphones says little about the next.
        can_choose = len(self.dev.subset.speakers) >= _SPEAKERS_TO_CHOOSE
        for alternative in system.alternatives:
            candidate = alternative_of(chosen, alternative)
            if alternative == "other-form" and candidate is not chosen:
                rates = {each.transform.form: self.dev.error_rate(each) for each in (chosen, candidate)}
                chosen = min(chosen, candidate, key=self.dev.error_rate)
                details |= {"form": chosen.transform.form, "dev_wer_by_form": rates}
            elif candidate is not chosen and can_choose and self._clearly_better(candidate, chosen):
                chosen = candidate
        if chosen.tree:
            train = next((each.train for each in system.refinements if isinstance(each, Sat)), None) or chosen.train
            details |= {"most_pdfs": chosen.tree.pdfs, "mixtures": train.mixtures, "cmn": chosen.cmn}
        if system.copies:
            details["copies"] = len(chosen.copies)
        for refinement in system.refinements:
            if isinstance(refinement, Mmi):
                refinement = self._with_passes(chosen, refinement)
                details["mmi_passes"] = refinement.config.passes
            elif isinstance(refinement, AverageWith):
                refinement = AverageWith(self.tune(refinement.other).system)
            chosen = replace(chosen, refinements=(*chosen.refinements, refinement))
            if isinstance(refinement, Mmi):
                chosen = self._with_weights(chosen)
        return TunedSystem(chosen, details)

    def _clearly_better(self, first: System, second: System) -> bool:
        """Whether the first wins by more than the root of the errors, which a new seed alone can give."""
        fewer, more = (self.dev.errors(system)[0] for system in (first, second))
        return more - fewer > math.sqrt(more)

    def _with_passes(self, start: System, mmi: Mmi) -> Mmi:
        """Boosted MMI is left out if development speakers show that it hurts."""
        hurts = self._clearly_better(start, replace(start, refinements=(*start.refinements, mmi)))
        return Mmi(structs.replace(mmi.config, passes=0)) if hurts else mmi

    def _searching(self, system: System, config: DecodeConfig) -> System:
        is_phones = self.dev.config.unit == "phone"
        return replace(system, phone_decode=config) if is_phones else replace(system, decode=config)

    def _with_weights(self, system: System) -> System:
        """Monophones on unspliced frames share their aligner's weights, so that only their transforms differ."""
        start = self.dev.search_config(system)
        if not system.tune_weights or (self.dev.config.unit == "word" and self.final.words().isolated):
            return system
        judged = system
        while judged.align_from and not any(each.tree or each.context for each in (judged, judged.align_from)):
            if self.final.front_end(judged.align_from) != self.final.front_end(judged):
                break
            judged = judged.align_from

        def reweighted(searched: DecodeConfig, others: list[DecodeConfig]) -> ErrorRate:
            return self.dev.reweighted_error_rate(self._searching(judged, searched), others)

        is_large = len(self.dev.language().grammar.ngram.words) > _MANY_WORDS
        if is_large and all(clip.n_frames <= _MAX_LATTICE_FRAMES for clip in self.dev.speech(judged).clips):
            chosen = weights_by_lattices(start, reweighted)
        else:
            chosen = weights_by_search(start, lambda each: self.dev.error_rate(self._searching(judged, each)))
        return self._searching(system, chosen)
