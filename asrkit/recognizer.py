"""A model folder: everything that recognition needs, wherever the folder is moved."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from asrkit.adapt.frames import FrameAdaptation, adapt_shard
from asrkit.adapt.mllr import MllrTransform
from asrkit.config import Config
from asrkit.decode.cache import cached_decoder
from asrkit.decode.decoder import DecodeConfig, Decoder, Decoding, Grammar, decode_shard
from asrkit.english import FOLDER as ENGLISH_FOLDER
from asrkit.english import cmudict_path, is_english
from asrkit.errors import AsrkitError
from asrkit.features.front_end import FrontEnd, StoredFeatures
from asrkit.features.mfcc import MfccConfig
from asrkit.features.registry import load_front_end
from asrkit.hmm.networks import PHRASE_JOINER
from asrkit.io.files import load_arrays, migrate, read_lines, save_arrays, write_text
from asrkit.lang.lexicon import Lexicon, format_lexicon, in_own_symbols, read_lexicon
from asrkit.lang.ngram import SENTENCE_END, NGramModel
from asrkit.model.acoustic import AcousticModel
from asrkit.model.shards import Shard
from asrkit.workdir.digests import file_digest

FORMAT_VERSION = 1  # Of the arrays.
MANIFEST_VERSION = 2
SPEAKERS_VERSION = 2
TUNED = "tuned.json"
_FILES = (
    "acoustic.npz",
    "front_end.npz",
    "lexiconp.txt",
    "grammar.npz",
    "adaptation.npz",
    "speakers.npz",
    TUNED,
)
_WHOLE_WORD_PHONE = re.compile(r"w\d+p\d+")
T = TypeVar("T")


class Tuned(Config, frozen=True):
    """Weights chosen on development speakers. They replace those of model.json."""

    lm_weight: float
    word_penalty: float

    def onto(self, config: DecodeConfig) -> DecodeConfig:
        return msgspec.structs.replace(config, lm_weight=self.lm_weight, word_penalty=self.word_penalty)


class _Manifest(Config, frozen=True):
    format_version: int
    front_end: dict[str, Any]
    isolated: bool
    decode: DecodeConfig
    adapts_frames: bool
    has_speakers: bool
    guessed: tuple[str, ...] = ()
    knows_narrowband: bool = False


class Recognition(NamedTuple):
    """A shard's hypotheses, with the model and the (perhaps adapted) shard of the last pass."""

    decoding: Decoding
    model: AcousticModel
    shard: Shard


def adapt_to_hypotheses(
    shard: Shard, model: AcousticModel, decoder: Decoder, config: DecodeConfig, adaptation: FrameAdaptation | None
) -> tuple[Shard, AcousticModel]:
    """The shard and the model for the last pass. A system that adapts its frames does so to its own hypotheses."""
    if adaptation:
        for _ in range(adaptation.passes):
            alignment = decode_shard(shard, model, decoder, config.rough()).alignment
            shard, model = adapt_shard(shard, alignment, adaptation, model), adaptation.model
    return shard, model


def speaker_adapted(
    model: AcousticModel, adaptation: FrameAdaptation | None, transform: MllrTransform
) -> tuple[AcousticModel, FrameAdaptation | None]:
    """A system with a speaker's MLLR transform applied to the model of its last pass."""
    if adaptation:
        return model, replace(adaptation, model=transform.apply(adaptation.model))
    return transform.apply(model), None


def recognise_shard(
    shard: Shard,
    model: AcousticModel,
    decoder: Decoder,
    config: DecodeConfig,
    adaptation: FrameAdaptation | None = None,
) -> Recognition:
    """Run every pass of a system."""
    shard, model = adapt_to_hypotheses(shard, model, decoder, config, adaptation)
    return Recognition(decode_shard(shard, model, decoder, config), model, shard)


@dataclass(frozen=True, eq=False)
class Recognizer:
    """A front end, an acoustic model, a lexicon and a grammar."""

    model: AcousticModel  # with `adaptation`, the first-pass model
    vocabulary: Lexicon | Path  # a lexicon, or its file, which is read only if needed
    grammar: Grammar
    front_end: FrontEnd = MfccConfig()
    decode: DecodeConfig = DecodeConfig()
    adaptation: FrameAdaptation | None = None
    speakers: dict[str, MllrTransform] | None = None
    guessed: tuple[str, ...] = ()  # the lexicon's words whose pronunciations were guessed in training
    knows_narrowband: bool = False  # whether it was also trained on audio upsampled from 8 kHz

    @cached_property
    def lexicon(self) -> Lexicon:
        return self.entries(None)

    def entries(self, wanted: Callable[[str], bool] | None) -> Lexicon:
        """The lexicon's entries for some words, which are quicker to read than all."""
        if not isinstance(self.vocabulary, Path):
            return {word: found for word, found in self.vocabulary.items() if not wanted or wanted(word)}
        return read_lexicon(self.vocabulary, wanted=wanted, model_phones=self.model.phones)

    @cached_property
    def decoder(self) -> Decoder:
        """The compiled grammar."""

        def build() -> Decoder:
            words = {part for word in self.grammar.ngram.words for part in word.split(PHRASE_JOINER)}
            return Decoder.build(self.grammar, self.entries(words.__contains__), self.model)

        if isinstance(self.vocabulary, Path):
            return cached_decoder(self.grammar, self.vocabulary, self.model, build)
        return build()

    def for_speaker(self, speaker: str) -> "Recognizer":
        """The recognizer adapted to one of the speakers that it was given MLLR transforms for."""
        if not self.speakers or speaker not in self.speakers:
            known = ", ".join(list(self.speakers or ["none"])[:20])
            raise AsrkitError(f"The model has no transform for speaker {speaker}. Its speakers: {known}.")
        model, adaptation = speaker_adapted(self.model, self.adaptation, self.speakers[speaker])
        return replace(self, model=model, adaptation=adaptation, speakers=None)

    def recognise(self, shard: Shard) -> Recognition:
        return recognise_shard(shard, self.model, self.decoder, self.decode, self.adaptation)

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the model's files into a folder that holds no other model."""
        folder = Path(folder)
        check_free(folder)
        self.model.save(folder / "acoustic.npz")
        write_text(folder / "lexiconp.txt", format_lexicon(in_own_symbols(self.lexicon)))
        saved_with = {"lexicon_digest": file_digest(folder / "lexiconp.txt")}
        save_arrays(folder / "grammar.npz", FORMAT_VERSION, self.grammar.ngram.to_arrays() | saved_with)
        if self.adaptation:
            self.adaptation.save(folder / "adaptation.npz")
        if self.speakers:
            save_speakers(folder / "speakers.npz", self.speakers)
        if arrays := self.front_end.arrays():
            save_arrays(folder / "front_end.npz", FORMAT_VERSION, arrays)
        manifest = _Manifest(
            MANIFEST_VERSION,
            self.front_end.description(),
            self.grammar.isolated,
            self.decode,
            bool(self.adaptation),
            bool(self.speakers),
            self.guessed,
            self.knows_narrowband,
        )
        write_json(folder / "model.json", manifest)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> "Recognizer":
        """Read a model folder, or with "english" the built-in model."""
        is_built_in = Path(folder) == ENGLISH_FOLDER or is_english(Path(folder))
        folder = ENGLISH_FOLDER if is_built_in else Path(folder)
        if not (folder / "model.json").exists():
            raise AsrkitError(
                f"{folder}: has no model.json. Name a model folder, such as work/an4/exp/base, or `english`."
            )
        model = AcousticModel.load(folder / "acoustic.npz")
        manifest, front_end = _read_manifest(folder, model)
        grammar, lexicon = load_arrays(folder / "grammar.npz", FORMAT_VERSION), folder / "lexiconp.txt"
        recognizer = cls(
            model,
            cmudict_path() if is_built_in else lexicon,
            Grammar(NGramModel.from_arrays(grammar), manifest.isolated),
            front_end,
            _read_json(folder / TUNED, Tuned).onto(manifest.decode) if (folder / TUNED).exists() else manifest.decode,
            FrameAdaptation.load(folder / "adaptation.npz") if manifest.adapts_frames else None,
            load_speakers(folder / "speakers.npz") if manifest.has_speakers else None,
            manifest.guessed,
            manifest.knows_narrowband,
        )
        # A lexicon that is as it was saved need not be read.
        is_as_saved = lexicon.is_file() and str(grammar.get("lexicon_digest")) == file_digest(lexicon)
        if not (is_built_in or is_as_saved):
            recognizer._check_lexicon(lexicon)
        return recognizer

    def _check_lexicon(self, path: Path) -> None:
        """Refuse a lexicon that has lost words of the grammar."""
        needed = set(self.grammar.ngram.words) - {SENTENCE_END}
        lexicon = self.entries(needed.__contains__)
        if all(_WHOLE_WORD_PHONE.fullmatch(phone) for phone in self.model.phones[1:]):
            # Such a model knows only its training words, however many the grammar has, and each has its own phones.
            used = {phone for entries in self.lexicon.values() for entry in entries for phone in entry.phones}
            if used.issuperset(self.model.phones[1:]):
                return
        if missing := sorted(needed - lexicon.keys()):
            raise AsrkitError(
                f"{path}: lacks {len(missing)} of the grammar's words, such as {missing[0]}, so the model is damaged. "
                "Copy it again. To recognise fewer words, use --words."
            )


def _read_manifest(folder: Path, model: AcousticModel) -> tuple[_Manifest, FrontEnd]:
    def name_the_front_end(fields: dict[str, Any]) -> dict[str, Any]:
        """Version 1 held the settings of MFCCs, or null for a user's own features."""
        if isinstance(mfcc := fields.get("front_end"), dict):
            return fields | {"front_end": {"kind": MfccConfig.kind, **mfcc}}
        return fields | {"front_end": StoredFeatures(model.pipeline.input_dim).description()}

    path, learnt = folder / "model.json", folder / "front_end.npz"
    fields = _read_json(path, dict)
    fields = migrate(fields, fields.get("format_version"), MANIFEST_VERSION, {1: name_the_front_end}, folder)
    try:
        manifest = msgspec.convert(fields, _Manifest)
        arrays = load_arrays(learnt, FORMAT_VERSION) if learnt.exists() else {}
        return manifest, load_front_end(manifest.front_end, arrays)
    except msgspec.ValidationError as error:
        raise AsrkitError(f"{path}: {error}. Mend the file, or copy the model again.") from None


def check_free(folder: Path) -> None:
    """Refuse a folder in which a model would replace a file."""
    if (folder / "model.json").exists():
        raise AsrkitError(f"{folder}: already holds a model. Name a new folder, or remove that one.")
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise AsrkitError(f"{folder}: already holds {taken[0]}. Name a new folder, or move that file.")


def write_json(path: Path, value: object) -> None:
    write_text(path, msgspec.json.format(msgspec.json.encode(value)).decode() + "\n")


def _read_json(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode("".join(line for _, line in read_lines(path)), type=kind)
    except msgspec.MsgspecError as error:
        raise AsrkitError(f"{path}: {error}. Mend the file, or copy the model again.") from None


def save_speakers(path: Path, speakers: dict[str, MllrTransform]) -> None:
    """Store MLLR transforms by speaker."""
    arrays = {
        f"{name}_{index}": value
        for index, transform in enumerate(speakers.values())
        for name, value in transform._asdict().items()
    }
    save_arrays(path, SPEAKERS_VERSION, arrays | {"speakers": np.array(list(speakers))})


def _by_gaussian(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Version 1 of speakers.npz has no offsets, and variance scales for each class."""
    for index in range(len(arrays["speakers"])):
        scales = arrays[f"scales_{index}"][arrays[f"classes_{index}"]]
        arrays |= {f"scales_{index}": scales, f"offsets_{index}": np.zeros(scales.shape, np.float16)}
    return arrays


def load_speakers(path: Path) -> dict[str, MllrTransform]:
    arrays = load_arrays(path, SPEAKERS_VERSION, {1: _by_gaussian})
    return {
        speaker: MllrTransform._make(arrays[f"{name}_{index}"] for name in MllrTransform._fields)
        for index, speaker in enumerate(arrays["speakers"].tolist())
    }
