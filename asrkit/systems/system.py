"""A system: all that says how one recogniser is made."""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from asrkit.adapt.fmllr import FmllrConfig
from asrkit.adapt.mllr import MllrConfig
from asrkit.config import Config
from asrkit.decode.decoder import DecodeConfig
from asrkit.decode.mmi import MmiConfig
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd
from asrkit.features.perturbation import Perturbation
from asrkit.features.pipeline import Cmn
from asrkit.model.train import TrainConfig
from asrkit.model.whole_word import WholeWordConfig
from asrkit.transforms.sampled_methods import as_transform

# What a system knows of the test speaker, from least to most.
CONDITIONS = ("none", "unsupervised", "enrolled")
PHONE_DECODE = DecodeConfig(beam=70, lm_weight=6.5)
Alternative = Literal["other-form", "smaller", "no-cmn"]
_NAME = re.compile(r"[^\W_][\w.-]{0,79}")


class TreeConfig(Config, frozen=True):
    """Context-dependent states, tied by a decision tree."""

    pdfs: Annotated[int, Meta(ge=0, description="The most tied states; 0 sizes them from the speech.")] = 0
    min_frames: Annotated[float, Meta(ge=1, description="The least data for a tied state.")] = 50
    double_mixtures: Annotated[bool, Meta(description="Double a state's Gaussians from about thirty hours.")] = True


@dataclass(frozen=True)
class Refinement:
    """What is done to a model after maximum-likelihood training, and in which of a recipe's stages."""

    stage: ClassVar[int] = 4
    adapts_frames: ClassVar[bool] = False

    @property
    def condition(self) -> str:
        return "none"


@dataclass(frozen=True)
class Mmi(Refinement):
    """Boosted MMI."""

    config: MmiConfig = MmiConfig()


@dataclass(frozen=True)
class Sat(Refinement):
    """Speaker-adaptive training, with fMLLR in recognition for each speaker or for each utterance."""

    adapts_frames = True
    config: FmllrConfig = FmllrConfig()
    per_speaker: bool = True
    train: TrainConfig | None = None  # for the adapted model, if not the system's own

    @property
    def stage(self) -> int:  # type: ignore[override]
        return 5 if self.per_speaker else 4

    @property
    def condition(self) -> str:
        return "unsupervised" if self.per_speaker else "none"


@dataclass(frozen=True)
class Fmllr(Refinement):
    """fMLLR in recognition alone, for each speaker or for each utterance."""

    stage, adapts_frames = 5, True
    config: FmllrConfig = FmllrConfig()
    per_speaker: bool = True

    @property
    def condition(self) -> str:
        return "unsupervised" if self.per_speaker else "none"


@dataclass(frozen=True)
class Vtln(Refinement):
    """A linear vocal-tract warp for each utterance."""

    stage, adapts_frames = 5, True
    config: FmllrConfig = FmllrConfig()


@dataclass(frozen=True)
class Mllr(Refinement):
    """MLLR for each test speaker, from this many enrolment words or, with None, from a first recognition."""

    stage = 5
    words: int | None = None
    config: MllrConfig = MllrConfig()

    @property
    def condition(self) -> str:
        return "unsupervised" if self.words is None else "enrolled"


@dataclass(frozen=True)
class WholeWords(Refinement):
    """One hmmlearn model for each word, in place of the phone models that cut the words out."""

    config: WholeWordConfig = WholeWordConfig()


@dataclass(frozen=True)
class AverageWith(Refinement):
    """Scores averaged, frame by frame, with those of another system."""

    other: "System"


@dataclass(frozen=True)
class System:
    """By default, 3-state 16-mixture monophones on the run's front end, with deltas, from a flat start."""

    name: str
    front_end: FrontEnd | None = None
    cmn: Cmn = "utt"
    deltas: bool | None = None  # None leaves it to the front end.
    context: int = 0  # Frames spliced on either side, in place of deltas.
    transform: Any = None  # A `Transform`, or a linear scikit-learn transformer.
    transform_silence: bool = False  # Whether silence is among the transform's classes.
    tree: TreeConfig | None = None
    train: TrainConfig = TrainConfig()
    copies: tuple[Perturbation, ...] = ()
    durations: bool = False
    learns_pronunciations: bool = False  # Their probabilities, from the alignment that it starts from.
    min_phone_count: float = 5  # Outside recipes, a rarer phone shares the model of a relative: AH2 that of AH1.
    align_from: "System | None" = None  # It is trained on this system's front end. None: monophones, if one is needed.
    refinements: tuple[Refinement, ...] = ()
    decode: DecodeConfig = DecodeConfig()
    phone_decode: DecodeConfig = PHONE_DECODE
    tune_weights: bool = True
    alternatives: tuple[Alternative, ...] = ()  # Changes to try on development speakers.

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise AsrkitError(f"`{self.name}` cannot name a system's folder. Use letters, digits, `-`, `_` and `.`.")
        if self.transform is not None:
            object.__setattr__(self, "transform", as_transform(self.transform))
        if problem := self._chain_problem():
            raise AsrkitError(f"The system `{self.name}` cannot be built: {problem}.")

    def _chain_problem(self) -> str | None:
        chain = [each for each in self.refinements if each is not self.mllr]
        if any(isinstance(each, Mllr) for each in chain):
            return "MLLR comes once, and last"
        if sum(each.adapts_frames for each in chain) > 1:
            return "choose one of sat, fmllr, basis-fmllr and vtln"
        if len(chain) > 1 and any(isinstance(each, WholeWords | AverageWith) for each in chain):
            return "whole-word and combined models take no extra but MLLR"
        if self.align_from and any(isinstance(each, WholeWords | Mllr) for each in self.align_from.refinements):
            return "whole-word and MLLR systems cannot align for another"
        return None

    def unrefined(self) -> "System":
        return replace(self, refinements=())

    def flat_start(self) -> "System":
        """The first rung of its ladder."""
        return self.align_from.flat_start() if self.align_from else self.unrefined()

    @property
    def mllr(self) -> Mllr | None:
        last = self.refinements[-1] if self.refinements else None
        return last if isinstance(last, Mllr) else None

    @property
    def stage(self) -> int:
        """The stage of a recipe that finishes it."""
        return max((each.stage for each in self.refinements), default=Refinement.stage)

    @property
    def condition(self) -> str:
        own = "unsupervised" if self.cmn == "spk" else "none"
        return max([own, *(each.condition for each in self.refinements)], key=CONDITIONS.index)
