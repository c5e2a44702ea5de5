"""An encoder's files, in a folder or in the Hugging Face cache. Only JSON and safetensors are fetched or read."""

import hashlib
import importlib.util
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from asrkit.errors import AsrkitError
from asrkit.progress import log

SAMPLE_RATE = 16000
# By `model_type`. XLS-R and MMS are of type wav2vec2.
MODEL_CLASSES = {
    "wav2vec2": "Wav2Vec2Model",
    "hubert": "HubertModel",
    "wavlm": "WavLMModel",
    "wav2vec2-bert": "Wav2Vec2BertModel",
    "whisper": "WhisperModel",
}
_CONFIG, _PREPROCESSOR = "config.json", "preprocessor_config.json"
_WEIGHTS, _SHARDS = "model.safetensors", "model-*-of-*.safetensors"
_EXAMPLE = "facebook/wav2vec2-base-960h"


class Timing(NamedTuple):
    """In samples: frame t is centred on `first_centre` + t * `hop`, and the first one needs `span` of them."""

    hop: int
    span: int
    first_centre: int


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """One revision of a pretrained model."""

    name: str  # on the Hub, or a folder's absolute path
    revision: str  # the Hub's commit, or a digest of the folder's files
    config: dict[str, Any]
    normalises_waveform: bool
    weight_files: list[Path]

    @classmethod
    def read(cls, name: str, revision: str, folder: Path) -> "Checkpoint":
        config = _read_json(folder / _CONFIG)
        if (kind := str(config.get("model_type"))) not in MODEL_CLASSES:
            raise AsrkitError(f"{name}: is a model of type {kind}. Name one of type {', '.join(MODEL_CLASSES)}.")
        preprocessor = _read_json(folder / _PREPROCESSOR) if (folder / _PREPROCESSOR).exists() else {}
        return cls(name, revision, config, bool(preprocessor.get("do_normalize", True)), _weight_files(folder))

    @property
    def kind(self) -> str:
        return self.config["model_type"]

    @property
    def depth(self) -> int:
        return self._setting("encoder_layers" if self.kind == "whisper" else "num_hidden_layers", int)

    @property
    def width(self) -> int:
        return self._setting("d_model" if self.kind == "whisper" else "hidden_size", int)

    @property
    def timing(self) -> Timing:
        if self.kind == "whisper":
            return Timing(320, 400, 0)
        if self.kind == "wav2vec2-bert":  # Two filterbank frames make one.
            return Timing(320, 560, 280)
        hop = span = 1
        strides, kernels = (self._setting(key, list[int]) for key in ("conv_stride", "conv_kernel"))
        for stride, kernel in zip(strides, kernels, strict=False):
            span += (kernel - 1) * hop
            hop *= stride
        return Timing(hop, span, span // 2)

    def check_layers(self, layers: Iterable[int]) -> None:
        if absent := [layer for layer in layers if not 1 <= layer <= self.depth]:
            raise AsrkitError(f"{self.name}: has no layer {absent[0]}. Choose from 1 to {self.depth}.")

    def _setting(self, key: str, kind: Any) -> Any:
        try:
            return msgspec.convert(self.config.get(key), kind)
        except msgspec.ValidationError as error:
            raise AsrkitError(f"{self.name}: `{key}` in {_CONFIG}: {error}. Save the encoder again.") from None


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """The model in the folder `name`, or else the Hub's NAME or NAME@REVISION. A cached one needs no network."""
    if not all(importlib.util.find_spec(package) for package in ("torch", "transformers")):
        raise AsrkitError(f"The front end {name} needs torch and transformers. Run: pip install 'asrkit[encoder]'")
    if Path(name).is_dir():
        return _local_checkpoint(Path(name).resolve(), revision)
    if Path(name).is_absolute() or name.startswith("."):
        remedy = "Correct `name` in the model's model.json." if revision else "Name the folder that holds config.json."
        raise AsrkitError(f"{name}: there is no such folder for the encoder. {remedy}")
    name, _, asked = name.partition("@")
    folder = _download(name, revision or asked or None)
    if not _weight_files(folder):
        raise AsrkitError(
            f"{name}: has no {_WEIGHTS}, and other formats can run code. If a pull request on its page adds one, "
            f"name that, as in {name}@refs/pr/1. Or save it to a folder with transformers' save_pretrained."
        )
    return Checkpoint.read(name, folder.name, folder)


def _local_checkpoint(folder: Path, revision: str | None) -> Checkpoint:
    if not _is_complete(folder):
        raise AsrkitError(
            f"{folder}: an encoder's folder needs {_CONFIG} and {_WEIGHTS}; other formats can run code. Write it with "
            "transformers' save_pretrained."
        )
    digest = hashlib.sha256()
    for path in [folder / _CONFIG, *folder.glob(_PREPROCESSOR), *_weight_files(folder)]:
        with path.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    if revision not in (None, digest.hexdigest()):
        raise AsrkitError(f"{folder}: is no longer the encoder that the model was trained on. Restore it, or retrain.")
    return Checkpoint.read(str(folder), digest.hexdigest(), folder)


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import errors, snapshot_download

    patterns = [_CONFIG, _PREPROCESSOR, _WEIGHTS, _SHARDS]
    try:
        with suppress(errors.LocalEntryNotFoundError):
            cached = Path(snapshot_download(name, revision=revision, allow_patterns=patterns, local_files_only=True))
            if _is_complete(cached):
                return cached
        log.info(f"Looking for {name} on Hugging Face")
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except errors.RevisionNotFoundError:
        raise AsrkitError(f"{name}: has no revision {revision}. Name one of its branches or commits.") from None
    except (errors.HFValidationError, errors.RepositoryNotFoundError):
        raise AsrkitError(
            f"There is no folder or public Hugging Face model {name}. Check the name, as in {_EXAMPLE}; "
            "for a private or gated model, run `hf auth login`."
        ) from None
    except Exception as error:  # The Hub's client lets through those of whichever HTTP library it uses.
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise AsrkitError(
            f"{name}: is not cached, and could not be downloaded ({cause}). Check the name and the network, or name a "
            "folder that holds the model."
        ) from None


def _weight_files(folder: Path) -> list[Path]:
    """All of the model's safetensors files, or none if one is missing."""
    if (folder / _WEIGHTS).is_file():
        return [folder / _WEIGHTS]
    shards = sorted(folder.glob(_SHARDS))
    return shards if shards and shards[0].stem.endswith(f"-of-{len(shards):05d}") else []


def _is_complete(folder: Path) -> bool:
    return (folder / _CONFIG).is_file() and bool(_weight_files(folder))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise AsrkitError(f"{path}: {error}. Copy or download the encoder again.") from None
