"""The one way in which inner loops are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_njit: Any = numba.njit  # Its type stubs lack the options used here.
# numba notices a change to a function's own file only. These files are compiled into functions of other files.
_INLINED = ("compiled.py", "gmm/simd.py", "gmm/likelihood.py", "lang/automaton.py")
_STAMP = zlib.crc32(b"".join((Path(__file__).parent / name).read_bytes() for name in _INLINED))


class _QuickCache(FunctionCache):
    """numba's cache, less its import of every implementation and of SciPy, which only compiling needs."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls. It is cached on disk, and runs without the interpreter lock."""
    function.__qualname__ += f"_{_STAMP:x}"
    compiled = _njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    compiled._cache = _QuickCache(function)
    return compiled


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It cannot allocate, which spares it all reference counting."""
    return _njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)(
        function
    )
