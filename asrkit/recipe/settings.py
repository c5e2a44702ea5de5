"""All of a recipe's settings, and how files and flags are laid over the defaults."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from asrkit.config import Config
from asrkit.corpus.config import CorpusConfig
from asrkit.errors import AsrkitError
from asrkit.io.audio import AudioConfig
from asrkit.io.files import read_lines
from asrkit.lang.lexicon import LexiconConfig
from asrkit.phone_pairs.config import PhonePairsConfig
from asrkit.systems.overlay import overlaid
from asrkit.systems.settings import SystemSettings

PAPER_SYSTEMS = ("base", "hlda", "mhlda", "integ", "mllr", "mllr-unsupervised")
PHONE_PAIRS = "phone-pairs"  # Listed among the systems, but a study.


class Settings(SystemSettings, frozen=True):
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
    seeds: Annotated[int, Meta(ge=1, le=100, description="Train with this many seeds, counting up from `seed`.")] = 1
    sweep: Annotated[
        dict[str, Any], Meta(description="Lists of values to try in all combinations, as [sweep] cmn = [...].")
    ] = {}  # noqa: RUF012  msgspec copies it.
    audio: AudioConfig = AudioConfig()
    lexicon: LexiconConfig = LexiconConfig()
    phone_pairs: PhonePairsConfig = PhonePairsConfig()


# Of `asrkit train`, which has no test set whose unknown words would have to stay unknown.
TRAIN_DEFAULTS = Settings(corpus=CorpusConfig(unknown_words="guess"))


def load_settings(
    files: Iterable[Path] = (), flags: Mapping[str, Any] | None = None, defaults: Settings = Settings()
) -> Settings:
    """Later files beat earlier ones, and flags beat all. A file that defines systems and lists none adds them."""
    settings = defaults
    for origin, changes in [*((path, _read_toml(path)) for path in files), ("The options", flags or {})]:
        earlier, settings = settings, overlaid(settings, changes, origin)
        if "systems" not in changes:
            defined = [name for name in settings.system if name not in earlier.system]
            settings = msgspec.structs.replace(settings, systems=(*settings.systems, *defined))
    return settings


def _read_toml(path: Path) -> dict[str, Any]:
    lines = dict(read_lines(path))
    try:
        return tomllib.loads("\n".join(lines.get(number + 1, "") for number in range(max(lines, default=0))))
    except tomllib.TOMLDecodeError as error:
        raise AsrkitError(f"{path}: {error}. Write TOML, such as `seed = 1` or `[train]`.") from None


def describe_settings(settings: Config, section: str = "") -> str:
    """Settings as a TOML file, each with its description."""
    lines, tables = [f"\n[{section}]\n"] if section else [], []
    for field in msgspec.structs.fields(settings):
        value = getattr(settings, field.name)
        if isinstance(value, Config):
            tables.append(describe_settings(value, f"{section}.{field.name}".lstrip(".")))
            continue
        notes = [note.description for note in getattr(field.type, "__metadata__", ()) if note.description]
        is_unset = value is None or value == {}
        assignment = f"# {field.name} =" if is_unset else f"{field.name} = {_toml(msgspec.to_builtins(value))}"
        lines.append(f"{assignment}  # {' '.join(notes)}\n")
    return "".join(lines + tables)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = ((key if key.isidentifier() else _toml(key), item) for key, item in value.items() if item is not None)
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in pairs) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return msgspec.json.encode(value).decode()
