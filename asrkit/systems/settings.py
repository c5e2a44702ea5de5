"""The settings from which named systems are made."""

from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from asrkit.adapt.fmllr import FmllrConfig
from asrkit.adapt.mllr import MllrConfig
from asrkit.config import Config
from asrkit.corpus.config import CorpusConfig
from asrkit.decode.decoder import DecodeConfig
from asrkit.decode.mmi import MmiConfig
from asrkit.features.encoder import EncoderConfig
from asrkit.features.mfcc import MfccConfig
from asrkit.features.perturbation import Perturbation
from asrkit.features.pipeline import Cmn
from asrkit.model.train import TrainConfig
from asrkit.model.whole_word import WholeWordConfig
from asrkit.systems.system import PHONE_DECODE, TreeConfig
from asrkit.transforms.hlda_config import HldaConfig
from asrkit.transforms.lde_config import LdeConfig

Environment = Literal["speaker", "warp", "noise", "room"]
Context = Annotated[int, Meta(ge=0, le=15)] | None


class TransformsConfig(Config, frozen=True):
    """The transforms' shapes."""

    hlda_dim: Annotated[int, Meta(ge=0, description="Useful rows of HLDA; 0 keeps the paper's 36 of 39.")] = 0
    mhlda_dim: Annotated[int, Meta(ge=0, description="Useful rows, p, of Manifold HLDA; 0 keeps 33 of 39.")] = 0
    environment_dim: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="Its rows, q, for each kind of environment. Unset: 3, or a quarter of fewer than 12."),
    ] = None
    environments: Annotated[
        tuple[Environment, ...], Meta(min_length=1, description="Of environment. All but `speaker` need `augmented`.")
    ] = ("speaker",)
    choose_form: Annotated[
        bool, Meta(description="Try both covariance forms on development speakers, unless [hlda] form is set.")
    ] = True
    silence: Annotated[bool, Meta(description="Count silence among the classes.")] = False
    augmented: Annotated[bool, Meta(description="Train every system but base on the augmented copies too.")] = False
    context: Annotated[
        Context, Meta(description="Frames spliced on either side. Unset: 4, or without deltas 0 (slde: 1).")
    ] = None
    spliced_dim: Annotated[int, Meta(ge=0, description="Useful rows on spliced frames; 0 keeps up to 40.")] = 0


class TiedConfig(TreeConfig, frozen=True):
    """Systems with tied states."""

    learn_pronunciations: Annotated[
        bool, Meta(description="Weigh a word's pronunciations by their use in training, unless the lexicon does.")
    ] = True
    train: TrainConfig = TrainConfig(
        mixtures=16,
        silence_mixtures=64,
        frames_per_gaussian=25,
        passes=4,
        updates=3,
        variance_floor=0.1,
        variance_prior=30,
        family_size=4,
    )


class BestConfig(Config, frozen=True):
    """`best` and `best-adapted`, which also follow `copies`, [tied], [mmi] and [fmllr]."""

    context: Annotated[
        Context, Meta(description="Frames spliced on either side. Unset: 5, or 0 where deltas are not added.")
    ] = None
    dim: Annotated[int, Meta(ge=0, description="Rows that LDA keeps; 0 keeps up to 56.")] = 0
    mixtures: Annotated[int, Meta(ge=1, le=128, description="The most Gaussians a state.")] = 16
    alternatives: Annotated[
        tuple[Literal["smaller", "no-cmn"], ...], Meta(description="Changes to try on development speakers.")
    ] = ("no-cmn",)
    lda: HldaConfig = HldaConfig()


class AlignerConfig(Config, frozen=True):
    """`aligner`: triphones with few Gaussians, which cannot drift far from the monophones that they start from."""

    min_phone_count: Annotated[
        float, Meta(ge=0, description="In `asrkit train`, a rarer phone shares the model of a relative.")
    ] = 500
    monophones: TrainConfig = TrainConfig(
        mixtures=4, silence_mixtures=8, frames_per_gaussian=100, anneal=True, flat_passes=2, passes=10, updates=1
    )
    tree: TreeConfig = TreeConfig(min_frames=100)
    train: TrainConfig = replace(
        TiedConfig().train, mixtures=4, silence_mixtures=16, frames_per_gaussian=100, passes=3, family_size=1
    )


class SystemSettings(Config, frozen=True):
    """What a preset reads. A table under `system` defines a system by its changes to these."""

    front_end: Annotated[
        str, Meta(description="`mfcc`; an encoder's name on Hugging Face, or its folder; or a front end from --plugin.")
    ] = "mfcc"
    cmn: Annotated[Cmn, Meta(description="Remove the mean of each utterance, of each speaker, or not at all.")] = "utt"
    copies: Annotated[tuple[Perturbation, ...], Meta(description="Augmented copies of the training audio.")] = (
        Perturbation(speed=0.9),
        Perturbation(speed=1.1),
    )
    tune_weights: Annotated[
        bool, Meta(description="Choose lm_weight and word_penalty on development speakers, unless either is set.")
    ] = True
    system: Annotated[
        dict[str, dict[str, Any]], Meta(description="Your own: [system.NAME] has `like`, `align_from` and settings.")
    ] = {}  # noqa: RUF012  msgspec copies it.
    corpus: CorpusConfig = CorpusConfig()
    mfcc: MfccConfig = MfccConfig()
    encoder: EncoderConfig = EncoderConfig()
    train: TrainConfig = TrainConfig()
    transforms: TransformsConfig = TransformsConfig()
    hlda: HldaConfig = HldaConfig()
    lde: LdeConfig = LdeConfig()
    tied: TiedConfig = TiedConfig()
    best: BestConfig = BestConfig()
    aligner: AlignerConfig = AlignerConfig()
    mmi: MmiConfig = MmiConfig()
    mllr: MllrConfig = MllrConfig()
    fmllr: FmllrConfig = FmllrConfig()
    decode: DecodeConfig = DecodeConfig()
    phone_decode: DecodeConfig = PHONE_DECODE
    whole_word: WholeWordConfig = WholeWordConfig()
