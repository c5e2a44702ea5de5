"""All of a recipe's settings, and how files and flags are laid over the defaults."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from asrkit.adapt.fmllr import FmllrConfig
from asrkit.adapt.mllr import MllrConfig
from asrkit.config import Config
from asrkit.decode.decoder import DecodeConfig
from asrkit.decode.mmi import MmiConfig
from asrkit.errors import AsrkitError
from asrkit.features.mfcc import MfccConfig
from asrkit.features.perturbation import Perturbation as Copy
from asrkit.features.pipeline import Cmn
from asrkit.io.audio import AudioConfig
from asrkit.io.files import read_lines
from asrkit.lang.lexicon import LexiconConfig
from asrkit.model.train import TrainConfig
from asrkit.model.whole_word import WholeWordConfig
from asrkit.phone_pairs.config import PhonePairsConfig
from asrkit.transforms.hlda_config import ENVIRONMENT_DIM, HldaConfig
from asrkit.transforms.lde_config import LdeConfig

PAPER_SYSTEMS = ("base", "hlda", "mhlda", "integ", "mllr", "mllr-unsupervised")
Environment = Literal["speaker", "warp", "noise", "room"]


class CorpusConfig(Config, frozen=True):
    """What the corpus is, and how it is used."""

    description: Annotated[str, Meta(description="One line for the report.")] = "Your own corpus"
    synthetic: Annotated[bool, Meta(description="Label every result as synthetic.")] = False
    unknown_words: Annotated[
        Literal["map", "skip", "fail"],
        Meta(description="For training words that the lexicon lacks: match any phones, drop the utterance, or stop."),
    ] = "map"
    grammar: Annotated[
        Literal["auto", "isolated", "ngram"],
        Meta(description="Without --lm. `auto` is one word an utterance if every training transcript is one word."),
    ] = "auto"
    ngram_order: Annotated[int, Meta(ge=1, le=9, description="Of n-gram models made from the training text.")] = 3
    phone_ngram_order: Annotated[int, Meta(ge=1, le=9, description="Of the phone model, where `unit` is phone.")] = 2
    unit: Annotated[
        Literal["word", "phone"], Meta(description="`phone` decodes with a phone n-gram, and scores phones.")
    ] = "word"
    dev_share: Annotated[
        float, Meta(gt=0, le=0.5, description="Share of training speakers that tune, without --dev-dir.")
    ] = 0.2
    max_dev_minutes: Annotated[float, Meta(gt=0, description="More development speech is thinned out.")] = 20
    deltas: Annotated[
        bool | Literal["auto"], Meta(description="`auto` adds deltas unless a feats.scp has over 30 dimensions.")
    ] = "auto"
    store_deltas: Annotated[bool, Meta(description="Also write base's frames as deltas.ark, for other tools.")] = True


class TransformsConfig(Config, frozen=True):
    """The transforms' shapes. A dimension of 0 keeps the paper's share: 36 or 33 of 39."""

    hlda_dim: Annotated[int, Meta(ge=0, description="Useful rows of HLDA.")] = 0
    mhlda_dim: Annotated[int, Meta(ge=0, description="Useful rows of Manifold HLDA.")] = 0
    environment_dim: Annotated[int, Meta(ge=0, description="Its rows for each kind of environment.")] = ENVIRONMENT_DIM
    environments: Annotated[
        tuple[Environment, ...], Meta(description="Kinds of environment. All but `speaker` need `augmented`.")
    ] = ("speaker",)
    choose_form: Annotated[
        bool, Meta(description="Try both covariance forms on development speakers, in place of [hlda] form.")
    ] = True
    silence: Annotated[bool, Meta(description="Count silence among the classes.")] = False
    augmented: Annotated[bool, Meta(description="Train every system but base on the augmented copies too.")] = False
    context: Annotated[int, Meta(ge=0, le=15, description="Frames on either side, for spliced systems.")] = 4
    spliced_dim: Annotated[int, Meta(ge=1, description="Useful rows on spliced frames.")] = 40


class TiedConfig(Config, frozen=True):
    """Context-dependent models, sized from the data."""

    pdfs: Annotated[
        int, Meta(ge=0, description="Tied states; 0 sizes them from the speech, and doubles mixtures from three hours.")
    ] = 0
    min_frames: Annotated[float, Meta(ge=1, description="The least data for a tied state.")] = 50
    train: TrainConfig = TrainConfig(
        mixtures=4,
        silence_mixtures=32,
        frames_per_gaussian=50,
        passes=3,
        updates=3,
        variance_floor=0.1,
        variance_prior=30,
    )


class BestConfig(Config, frozen=True):
    """`best` and `best-adapted`, which also follow `copies`, [tied], [mmi] and [fmllr]."""

    context: Annotated[int, Meta(ge=0, le=15, description="Frames spliced on either side.")] = 5
    dim: Annotated[int, Meta(ge=1, description="Rows that LDA keeps.")] = 56
    mixtures: Annotated[int, Meta(ge=1, le=128, description="Most Gaussians a state; see [tied] pdfs.")] = 8
    alternatives: Annotated[
        tuple[Literal["smaller", "no-cmn"], ...], Meta(description="Changes to try on development speakers.")
    ] = ("smaller", "no-cmn")


class Settings(Config, frozen=True):
    """A whole run."""

    systems: Annotated[tuple[str, ...], Meta(description="What to build and score.")] = (
        *PAPER_SYSTEMS,
        "best",
        "best-adapted",
    )
    folds: Annotated[
        int, Meta(ge=0, description="Test every speaker once, in this many folds; 0 is the given split.")
    ] = 0
    seed: Annotated[int, Meta(ge=0, description="Of all random choices.")] = 0
    cmn: Annotated[Cmn, Meta(description="Remove the mean of each utterance, of each speaker, or not at all.")] = "utt"
    copies: Annotated[tuple[Copy, ...], Meta(description="Training-time augmentation.")] = (
        Copy(speed=0.9),
        Copy(speed=1.1),
    )
    corpus: CorpusConfig = CorpusConfig()
    audio: AudioConfig = AudioConfig()
    lexicon: LexiconConfig = LexiconConfig()
    mfcc: MfccConfig = MfccConfig()
    train: TrainConfig = TrainConfig()
    transforms: TransformsConfig = TransformsConfig()
    hlda: HldaConfig = HldaConfig()
    lde: LdeConfig = LdeConfig()
    tied: TiedConfig = TiedConfig()
    best: BestConfig = BestConfig()
    mmi: MmiConfig = MmiConfig()
    mllr: MllrConfig = MllrConfig()
    fmllr: FmllrConfig = FmllrConfig()
    decode: DecodeConfig = DecodeConfig()
    phone_decode: DecodeConfig = DecodeConfig(beam=70, lm_weight=6.5)
    tune_weights: Annotated[bool, Meta(description="Choose lm_weight and word_penalty on development speakers.")] = True
    whole_word: WholeWordConfig = WholeWordConfig()
    phone_pairs: PhonePairsConfig = PhonePairsConfig()


def _overlay(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    return dict(base) | {
        key: _overlay(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


def load_settings(files: Iterable[Path] = (), flags: Mapping[str, Any] | None = None) -> Settings:
    """Later files beat earlier ones, and flags beat all. An unknown key is an error."""

    def layers() -> Iterator[tuple[object, Mapping[str, Any]]]:
        for path in files:
            lines = dict(read_lines(path))
            try:
                yield path, tomllib.loads("\n".join(lines.get(n + 1, "") for n in range(max(lines, default=0))))
            except tomllib.TOMLDecodeError as error:
                raise AsrkitError(f"{path}: {error}. Write TOML, such as `seed = 1` or `[train]`.") from None
        yield "The options", flags or {}

    settings = Settings()
    for origin, changes in layers():
        try:
            settings = msgspec.convert(_overlay(msgspec.to_builtins(settings), changes), Settings)
        except msgspec.ValidationError as error:
            raise AsrkitError(f"{origin}: {error}. `asrkit settings` lists every setting.") from None
    return settings


def describe_settings(settings: Config, section: str = "") -> str:
    """Settings as a TOML file, each with its description."""

    def toml(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items() if item is not None) + "}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(toml, value))}]"
        return msgspec.json.encode(value).decode()

    lines, tables = [f"\n[{section}]\n"] if section else [], []
    for field in msgspec.structs.fields(settings):
        value = getattr(settings, field.name)
        if isinstance(value, Config):
            tables.append(describe_settings(value, f"{section}.{field.name}".lstrip(".")))
            continue
        notes = [note.description for note in getattr(field.type, "__metadata__", ()) if note.description]
        assignment = f"# {field.name} =" if value is None else f"{field.name} = {toml(msgspec.to_builtins(value))}"
        lines.append(f"{assignment}  # {' '.join(notes)}\n")
    return "".join(lines + tables)
