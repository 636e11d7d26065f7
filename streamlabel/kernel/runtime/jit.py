"""How our functions are compiled.

Never with fastmath: it lets vector and scalar code round differently, and labels must not depend
on how bars were chunked.
"""

import functools
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _source_digest() -> int:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """numba's own cache first imports its whole compiler, and SciPy: 40% of a process's start."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)


def _cached(function: F, **options: Any) -> F:
    # numba checks only the function's own file for changes, but names its cache after this.
    function.__qualname__ += f"_{_source_digest():08x}"
    dispatcher = njit(**_COMMON, **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
        dispatcher._cache = _QuickCache(function)
    return cast(F, dispatcher)


def compiled(function: F) -> F:
    """An entry point from Python. It releases the GIL and is cached on disk."""
    return _cached(function, nogil=True)


def brief(function: F) -> F:
    """An entry point that is over before releasing the GIL would pay."""
    return _cached(function, _nrt=False)


def routine(function: F) -> F:
    """A part of the kernel. It cannot allocate arrays, and so counts no references."""
    return cast(F, njit(_nrt=False, no_cpython_wrapper=True, **_COMMON)(function))


def inlined(function: F) -> F:
    """A `routine` that is merged into its callers, so that their loops can use vector lanes."""
    return cast(F, njit(_nrt=False, no_cpython_wrapper=True, forceinline=True, **_COMMON)(function))


@functools.cache
def without_dispatch(
    function: Callable[..., int], signature: tuple[Any, ...]
) -> Callable[..., int]:
    """The machine code of an entry point for one signature, skipping the choice among them."""
    return cast(Callable[..., int], cast(Any, function).compile(signature))
