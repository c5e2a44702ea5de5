"""The one way in which inner loops are compiled."""

import hashlib
import inspect
import pickle
import sys
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from asrkit import __version__
from asrkit.caches import cache_folders

_njit: Any = numba.njit  # Its type stubs lack the options used here.
# A kernel's cache follows its own file and these, which are compiled into functions of other files.
_INLINED = (
    "compiled.py",
    "gmm/simd.py",
    "gmm/likelihood.py",
    "lang/automaton.py",
    "hmm/acoustics.py",
    "hmm/look_ahead.py",
    "hmm/outlook.py",
    "hmm/trellis.py",
)


@cache
def _source_digest(source: Path) -> str:
    sources = [source, *(Path(__file__).parent / name for name in _INLINED)]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


class _KernelCache(NullCache):
    """Machine code on disk, each file named by all that it depends on and written atomically.

    numba's own cache numbers its files through an index that it updates without a lock, so two processes can pair one
    CPU's or signature's entry with another's code. It also fails with no folder to write in, and is slow to load.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._name, self._source = function.__name__, Path(inspect.getfile(function))
        self._identity = (function.__module__, function.__qualname__, _source_digest(self._source), options)

    def _paths(self, signature: Any, codegen: Any) -> Iterator[Path]:
        """The places for one compilation, best first. The magic tuple has the CPU's name and features."""
        versions = (__version__, numba.__version__, sys.implementation.cache_tag, sys.abiflags)
        key = repr((self._identity, signature, codegen.magic_tuple(), versions))
        name = f"{self._source.stem}.{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"
        if chosen := getattr(config, "CACHE_DIR", ""):
            yield Path(chosen, name)
        else:
            yield self._source.parent / "__pycache__" / name
        for folder in cache_folders():
            yield folder / "kernels" / name

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        for path in self._paths(signature, context.codegen()):
            try:
                payload = zlib.decompress(path.read_bytes())  # Its checksum catches a damaged file.
            except (OSError, zlib.error):
                continue
            return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return  # The code holds addresses of this process.
        content = zlib.compress(serialize.dumps(result._reduce()), level=0)
        for path in self._paths(signature, result.codegen):
            temporary = path.with_suffix(f".{uuid.uuid4().hex}")  # Process ids repeat across machines.
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    temporary.write_bytes(content)
                    temporary.replace(path)
                    return
                finally:
                    temporary.unlink(missing_ok=True)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls. It is cached on disk, and runs without the interpreter lock."""
    compiled = _njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    compiled._cache = _KernelCache(function, options)
    return compiled


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It cannot allocate, which spares it all reference counting."""
    return _njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)(
        function
    )
