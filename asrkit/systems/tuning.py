"""Settling what a system leaves open, on development models that never heard the development speakers."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from asrkit.corpus.config import CorpusConfig
from asrkit.corpus.features import FeatureStore
from asrkit.corpus.splits import Split
from asrkit.corpus.vocabulary import Vocabulary
from asrkit.decode.decoder import DecodeConfig
from asrkit.errors import AsrkitError
from asrkit.features.front_end import StoredFeatures
from asrkit.systems.builder import Builder
from asrkit.systems.evaluation import Evaluator
from asrkit.systems.system import Alternative, AverageWith, Mmi, System
from asrkit.training.training_set import Workspace
from asrkit.transforms.methods import Hlda, Integration

_PDFS_PER_ROOT_FRAME = 0.9  # 450 tied states for 40 minutes of speech, and 1,250 for five hours.
_FRAMES_FOR_DOUBLE_MIXTURES = 1_000_000
_MMI_STRIDE = 2
_LM_WEIGHTS = (3.0, 4.5, 6.5, 9.0, 12.0, 16.0, 21.0, 28.0)
_PENALTIES = (-1.25, 1.25)  # In LM weights.
_PENALTY_GAIN = 0.97  # A penalty must leave at most this share of the errors.


class TunedSystem(NamedTuple):
    """A system with nothing left open, and the choices that the report shows."""

    system: System
    details: dict[str, Any]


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
        pdfs = system.tree.pdfs or round(_PDFS_PER_ROOT_FRAME * math.sqrt(frames))
        # A perturbed frame is worth half of a new one.
        needed = system.train.frames_per_gaussian * (1 + len(system.copies) / 2)
        train = structs.replace(system.train, mixtures=growth * system.train.mixtures, frames_per_gaussian=needed)
        return replace(system, tree=structs.replace(system.tree, pdfs=pdfs), train=train)

    def tune(self, system: System) -> TunedSystem:
        """Choose the weights, then among the alternatives, then each refinement's open settings, in that order."""
        chosen = self._with_weights(self.sized(system).unrefined())
        details: dict[str, Any] = {}
        for alternative in system.alternatives:
            candidate = alternative_of(chosen, alternative)
            if alternative == "other-form" and candidate is not chosen:
                rates = {each.transform.form: self.dev.error_rate(each) for each in (chosen, candidate)}
                chosen = min(chosen, candidate, key=self.dev.error_rate)
                details |= {"form": chosen.transform.form, "dev_wer_by_form": rates}
            elif candidate is not chosen and self._clearly_better(candidate, chosen):
                chosen = candidate
        if chosen.tree:
            details |= {"most_pdfs": chosen.tree.pdfs, "mixtures": chosen.train.mixtures, "cmn": chosen.cmn}
        if system.copies:
            details["copies"] = len(chosen.copies)
        for refinement in system.refinements:
            if isinstance(refinement, Mmi):
                refinement = self._with_passes(chosen, refinement)
                details["mmi_passes"] = refinement.config.passes
            elif isinstance(refinement, AverageWith):
                refinement = AverageWith(self.tune(refinement.other).system)
            chosen = replace(chosen, refinements=(*chosen.refinements, refinement))
        return TunedSystem(chosen, details)

    def _clearly_better(self, first: System, second: System) -> bool:
        """Whether the first wins by more than the root of the errors, which a new seed alone can give."""
        fewer, more = (self.dev.errors(system)[0] for system in (first, second))
        return more - fewer > math.sqrt(more)

    def _with_passes(self, start: System, mmi: Mmi) -> Mmi:
        """Go on with boosted MMI until development speakers show that it has begun to hurt."""
        leader, kept = start, Mmi(structs.replace(mmi.config, passes=0))
        while kept.config.passes < mmi.config.passes:
            further = Mmi(structs.replace(mmi.config, passes=min(kept.config.passes + _MMI_STRIDE, mmi.config.passes)))
            candidate = replace(start, refinements=(*start.refinements, further))
            if self._clearly_better(leader, candidate):
                break
            leader, kept = min(leader, candidate, key=self.dev.error_rate), further
        return kept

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

        def error_rate(config: DecodeConfig) -> float:
            return self.dev.error_rate(self._searching(judged, config))

        def smoothed(index: int) -> float:
            # A few hundred words make a ragged curve, whose lowest point is luck unless its neighbours agree.
            around = np.clip([index - 1, index, index, index + 1], 0, len(_LM_WEIGHTS) - 1)
            return sum(error_rate(structs.replace(start, lm_weight=_LM_WEIGHTS[n])) for n in around)

        index = int(np.abs(np.array(_LM_WEIGHTS) - start.lm_weight).argmin())
        for step in (-1, 1):
            while 0 <= index + step < len(_LM_WEIGHTS) and smoothed(index + step) < smoothed(index):
                index += step
        chosen = structs.replace(start, lm_weight=_LM_WEIGHTS[index])
        penalties = (start.word_penalty + penalty * chosen.lm_weight for penalty in _PENALTIES)
        penalised = min((structs.replace(chosen, word_penalty=penalty) for penalty in penalties), key=error_rate)
        is_better = error_rate(penalised) < _PENALTY_GAIN * error_rate(chosen)
        return self._searching(system, penalised if is_better else chosen)
