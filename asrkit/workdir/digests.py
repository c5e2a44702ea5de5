"""Fingerprints of data and of code, from which a step's key is made."""

import hashlib
import pickle
import re
import sys
import uuid
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"from asrkit((?:\.\w+)*) import (\([^)]*|.*)")
# These say things and schedule work, but no result depends on them.
_WITHOUT_EFFECT = {"__init__", "errors", "progress", "jobs", "workdir", "interrupts", "caches"}
_THIS_PROCESS = uuid.uuid4().hex  # Stands for what cannot be compared with an earlier run's.


def digest(value: object) -> str:
    """A short fingerprint of settings and other JSON-like data."""
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=_encodable)).hexdigest()[:20]


def file_digest(path: Path) -> str:
    """A fingerprint of a file's content."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def object_digest(value: object) -> str:
    """A fingerprint of an object that brings its own behaviour, such as a transform: of its class, code and state."""
    kind = type(value)
    state = value if isinstance(value, msgspec.Struct) else _state_digest(value)
    return digest([kind.__qualname__, code_digest(kind.__module__), state])


@cache
def code_digest(module: str) -> str:
    """A fingerprint of a module's source and, if it is asrkit's, of all of asrkit that it imports, even indirectly."""
    source = getattr(sys.modules.get(module), "__file__", None)
    if not source or not Path(source).is_file():
        return _THIS_PROCESS
    if not module.startswith("asrkit."):
        return file_digest(Path(source))
    return digest([_file_digest(path) for path in sorted(reached_files(Path(source)))])


def reached_files(source: Path) -> set[Path]:
    """A source file of asrkit's, those that it imports, and the templates and scripts beside them."""
    reached, waiting = {source}, [source]
    while waiting:
        new = _imported_files(waiting.pop()) - reached
        reached |= new
        waiting += new
    return reached.union(*(_resources(folder) for folder in {path.parent for path in reached}))


@cache
def _imported_files(source: Path) -> frozenset[Path]:
    return frozenset().union(*(_files_of(*statement) for statement in _IMPORT.findall(source.read_bytes())))


@cache
def _files_of(module: bytes, names: bytes) -> frozenset[Path]:
    """Those that one import statement may name."""
    path = module.decode().split(".")[1:]
    members = [[*path, name] for name in re.findall(r"\w+", names.decode())] if _is_package(*path) else []
    candidates = [[*path, "__init__"] if _is_package(*path) else path, *members]
    files = (PACKAGE / f"{'/'.join(parts)}.py" for parts in candidates if parts[0] not in _WITHOUT_EFFECT)
    return frozenset(file for file in files if file.is_file())


@cache
def _is_package(*path: str) -> bool:
    return PACKAGE.joinpath(*path).is_dir()


@cache
def _resources(folder: Path) -> frozenset[Path]:
    return frozenset([*folder.glob("*.sh"), *folder.glob("templates/*")])


_file_digest = cache(file_digest)


def _state_digest(value: object) -> str:
    import joblib

    try:
        return joblib.hash(value.__getstate__())
    except (pickle.PicklingError, TypeError, AttributeError):
        return _THIS_PROCESS


def _encodable(value: Any) -> object:
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return [value.shape, str(value.dtype), hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()]
    return object_digest(value)
