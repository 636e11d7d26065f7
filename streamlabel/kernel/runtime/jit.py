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

import numba

from streamlabel import indicators, schema
from streamlabel.kernel.runtime import shortcuts

F = TypeVar("F", bound=Callable[..., Any])

_COMMON: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_PART: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, **_COMMON}


@functools.cache
def source_digest() -> int:
    """Changes with anything that compiled code depends on."""
    sources = [*sorted(Path(__file__).parent.parent.rglob("*.py"))]
    sources += [Path(schema.__file__), Path(indicators.__file__)]
    text = b"".join(source.read_bytes() for source in sources)
    return zlib.crc32(text, bool(numba.config.BOUNDSCHECK))


def _cached(function: F, **options: Any) -> F:
    # numba checks only the function's own file for changes, but names its cache after this.
    function.__qualname__ += f"_{source_digest():08x}"
    dispatcher = numba.njit(**_COMMON, **options)(function)
    with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
        dispatcher.enable_caching()
        shortcuts.load_without_compiler(dispatcher)
    return cast(F, dispatcher)


def compiled(function: F) -> F:
    """An entry point from Python. It releases the GIL and is cached on disk.

    It should return no array: Ctrl-C while numba hands one over surfaces as a SystemError.
    """
    return _cached(function, nogil=True)


def brief(function: F) -> F:
    """An entry point that is over before releasing the GIL would pay."""
    return _cached(function, _nrt=False)


def routine(function: F) -> F:
    """A part of the kernel. It cannot allocate arrays, and so counts no references."""
    # Unless it is told otherwise, numba inlines all that an inlined function calls.
    return cast(F, shortcuts.compile_as_part(function, forceinline=False, **_PART))


def inlined(function: F) -> F:
    """A `routine` that is merged into its callers, so that their loops can use vector lanes."""
    return cast(F, shortcuts.compile_as_part(function, forceinline=True, **_PART))


@functools.cache
def without_dispatch(
    function: Callable[..., int], signature: tuple[Any, ...]
) -> Callable[..., int]:
    """The machine code of an entry point for one signature, skipping the choice among them."""
    return cast(Callable[..., int], cast(Any, function).compile(signature))
