"""The one way in which inner loops are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# numba notices a change to a function's own file only. These files are compiled into functions of other files.
_INLINED = ("gmm/simd.py", "gmm/likelihood.py")
_njit: Any = numba.njit  # Its type stubs lack the options used here.
_STAMP = zlib.crc32(b"".join((Path(__file__).parent / name).read_bytes() for name in _INLINED))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It is cached on disk, and runs without the interpreter lock."""
    function.__qualname__ += f"_{_STAMP:x}"
    return _njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It cannot allocate, which spares it all reference counting."""
    return _njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)(
        function
    )
