"""The systems that settings describe."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from asrkit.features.encoder import EncoderFrontEnd
from asrkit.features.front_end import FrontEnd
from asrkit.systems.settings import SystemSettings
from asrkit.systems.system import AverageWith, Mmi, Sat, System, TreeConfig, WholeWords
from asrkit.transforms.hlda_config import HldaConfig
from asrkit.transforms.methods import Hlda, Integration, LdaMllt, Transform
from asrkit.transforms.sampled_methods import SmoothedLde

_CONTEXT, _BEST_CONTEXT, _BEST_DIM = 4, 5, 56
_INTEG_WIDTH = 69 / 39  # Its dimensions, over those of base.


class Presets:
    """Makes systems from one set of settings, on one front end."""

    def __init__(self, settings: SystemSettings, front_end: FrontEnd | None) -> None:
        self.settings, self.front_end = settings, front_end
        self.deltas = None if settings.corpus.deltas == "auto" else settings.corpus.deltas
        is_narrow = front_end is None or front_end.wants_deltas
        self.has_deltas = is_narrow if self.deltas is None else self.deltas

    def base(self) -> System:
        settings = self.settings
        base = System(
            "base",
            self.front_end,
            settings.cmn,
            self.deltas,
            train=settings.train,
            decode=settings.decode,
            phone_decode=settings.phone_decode,
            tune_weights=settings.tune_weights,
        )
        if self.front_end and (aligning := self.front_end.aligning_front_end()):
            return replace(
                base, align_from=replace(base, name=f"base-{aligning.name}", front_end=aligning, deltas=None)
            )
        return base

    def _from_base(self, name: str) -> System:
        return replace(self.base(), name=name, align_from=self.base().flat_start())

    def base_wide(self) -> System:
        """As many means and variances as `integ` has."""
        train = self.settings.train
        wide = structs.replace(train, mixtures=round(train.mixtures * _INTEG_WIDTH))
        return replace(self._from_base("base-wide"), train=wide)

    def whole_word(self) -> System:
        return replace(self.base(), refinements=(WholeWords(self.settings.whole_word),))

    def combined(self) -> System:
        hlda, mhlda = (self.composed(name, False, False, TRANSFORMS[name]) for name in ("hlda", "mhlda"))
        return replace(hlda, refinements=(AverageWith(mhlda),))

    def best(self, per_speaker: bool = False) -> System:
        """Tied states on LDA+MLLT of augmented speech, with phone durations, adaptive training and boosted MMI.

        The model before adaptive training only finds the speakers' transforms and the weights, so it is small.
        """
        settings, config = self.settings, self.settings.best
        train = structs.replace(settings.tied.train, mixtures=config.mixtures)
        is_encoder = isinstance(self.front_end, EncoderFrontEnd)
        return replace(
            self._from_base("best"),
            cmn="none" if settings.cmn == "none" else "utt",
            context=self._context(config.context, _BEST_CONTEXT),
            transform=LdaMllt(config.dim, config.lda, _BEST_DIM),
            transform_silence=settings.transforms.silence,
            tree=self._tree(),
            train=structs.replace(train, mixtures=min(train.mixtures, 4), silence_mixtures=16, passes=2),
            learns_pronunciations=settings.tied.learn_pronunciations,
            copies=() if is_encoder and not settings.encoder.augment else settings.copies,
            durations=True,
            refinements=(Sat(settings.fmllr, per_speaker, train), Mmi(settings.mmi)),
            alternatives=config.alternatives,
        )

    def aligner(self) -> System:
        """For boundaries rather than words, so nothing is tuned. Its tree and its mixtures grow with the speech."""
        config, base = self.settings.aligner, replace(self.base(), tune_weights=False)
        monophones = replace(base.flat_start(), name="aligner-monophones", train=config.monophones, tune_weights=False)
        return replace(
            base,
            name="aligner",
            align_from=monophones,
            tree=config.tree,
            train=config.train,
            min_phone_count=config.min_phone_count,
        )

    def rough_aligner(self) -> System:
        """Monophones from the annealed start alone, which copes with recordings of any length."""
        config = self.settings.aligner
        train = structs.replace(config.monophones, anneal=True, flat_passes=0, passes=1, updates=6)
        return System("rough", self.front_end, train=train, tune_weights=False, min_phone_count=config.min_phone_count)

    def best_adapted(self) -> System:
        return self.best(per_speaker=True)

    def composed(self, name: str, tied: bool, spliced: bool, make_transform: "MakeTransform | None") -> System:
        settings, shapes = self.settings, self.settings.transforms
        system = replace(self._from_base(name), copies=settings.copies if shapes.augmented else ())
        if tied:
            system = replace(
                system,
                tree=self._tree(),
                train=settings.tied.train,
                learns_pronunciations=settings.tied.learn_pronunciations,
            )
        if make_transform is None:
            return system
        context = self._context(shapes.context, _CONTEXT) if spliced else 0
        if make_transform is _smoothed_lde and shapes.context is None:
            context = max(context, 1)  # Even wide frames need neighbours to smooth across.
        # Smoothness is along time, so it has no meaning for a single frame.
        config = settings.hlda if context else structs.replace(settings.hlda, smoothness=0.0)
        transform = make_transform(settings, config, spliced)
        tries_forms = shapes.choose_form and isinstance(transform, Hlda | Integration)
        return replace(
            system,
            context=context,
            transform=transform,
            transform_silence=shapes.silence,
            alternatives=("other-form",) if tries_forms else (),
        )

    def _context(self, given: int | None, usual: int) -> int:
        if given is not None:
            return given
        return usual if self.has_deltas else 0

    def _tree(self) -> TreeConfig:
        tied = self.settings.tied
        return TreeConfig(tied.pdfs, tied.min_frames, tied.double_mixtures)


def _hlda(settings: SystemSettings, config: HldaConfig, spliced: bool) -> Hlda:
    shapes = settings.transforms
    return Hlda(shapes.spliced_dim if spliced else shapes.hlda_dim, config)


def _manifold_hlda(settings: SystemSettings, config: HldaConfig, spliced: bool) -> Hlda:
    shapes = settings.transforms
    dims = () if shapes.environment_dim is None else (shapes.environment_dim,) * len(shapes.environments)
    return Hlda(shapes.spliced_dim if spliced else shapes.mhlda_dim, config, shapes.environments, dims)


def _integration(settings: SystemSettings, config: HldaConfig, spliced: bool) -> Integration:
    return Integration(_manifold_hlda(settings, config, spliced), 0 if spliced else settings.transforms.hlda_dim)


def _lda_mllt(settings: SystemSettings, config: HldaConfig, spliced: bool) -> LdaMllt:
    return LdaMllt(settings.transforms.spliced_dim, config)


def _smoothed_lde(settings: SystemSettings, config: HldaConfig, spliced: bool) -> SmoothedLde:
    return SmoothedLde(settings.transforms.spliced_dim, settings.lde, config)


MakeTransform = Callable[[SystemSettings, HldaConfig, bool], Transform]
# By the name that they have in a system's. Users add their own.
TRANSFORMS: dict[str, MakeTransform] = {
    "hlda": _hlda,
    "mhlda": _manifold_hlda,
    "integ": _integration,
    "lda-mllt": _lda_mllt,
    "slde": _smoothed_lde,
}
ALWAYS_SPLICED = ("lda-mllt", "slde")
WHOLE_SYSTEMS: dict[str, Callable[[Presets], System]] = {
    "base": Presets.base,
    "base-wide": Presets.base_wide,
    "whole-word": Presets.whole_word,
    "combined": Presets.combined,
    "aligner": Presets.aligner,
    "best": Presets.best,
    "best-adapted": Presets.best_adapted,
}
