"""How our functions are compiled.

Never with fastmath: it lets vector and scalar code round differently, and labels must not depend
on how bars were chunked.
"""

import functools
import gc
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from streamlabel import indicators, schema
from streamlabel.kernel.runtime import cache, shortcuts

F = TypeVar("F", bound=Callable[..., Any])

_COMMON: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_PART: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, **_COMMON}
_OF_EVERY_BAR: set[str] = set()


@functools.cache
def source_digest() -> int:
    """Changes with anything that compiled code depends on."""
    sources = [*sorted(Path(__file__).parent.parent.rglob("*.py"))]
    sources += [Path(schema.__file__), Path(indicators.__file__)]
    text = b"".join(source.read_bytes() for source in sources)
    return zlib.crc32(text, bool(numba.config.BOUNDSCHECK))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """The collector would walk the compiler's objects again and again: a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _cached(function: F, merged: Collection[str], **options: Any) -> F:
    own_source = b""
    with suppress(OSError):  # code that was typed in has no file, and is never saved
        own_source = Path(function.__code__.co_filename).read_bytes()
    # The cache goes by this name, which so changes with the source.
    function.__qualname__ += f"_{zlib.crc32(own_source, source_digest()):08x}"
    dispatcher = numba.njit(**_COMMON, **options)(function)
    shortcuts.compile_as_whole(dispatcher, merged)
    cache.keep_on_disk(dispatcher)
    dispatcher.compile = _without_collecting()(dispatcher.compile)
    return cast(F, dispatcher)


def compiled(function: F) -> F:
    """An entry point from Python. It releases the GIL and is cached on disk.

    It should return no array: Ctrl-C while numba hands one over surfaces as a SystemError.
    """
    return _cached(function, (), nogil=True)


def brief(function: F) -> F:
    """An entry point that is over before releasing the GIL would pay."""
    return _cached(function, _OF_EVERY_BAR, _nrt=False)


def routine(function: F) -> F:
    """A part of the kernel. It cannot allocate arrays, and so counts no references."""
    # Unless it is told otherwise, numba inlines all that an inlined function calls.
    return cast(F, shortcuts.compile_as_part(function, forceinline=False, **_PART))


def usual(function: F) -> F:
    """A `routine` that every bar passes through. For a single bar, the call costs more than it."""
    _OF_EVERY_BAR.add(function.__name__)
    return routine(function)


def inlined(function: F) -> F:
    """A `routine` that is merged into its callers, so that their loops can use vector lanes."""
    return cast(F, shortcuts.compile_as_part(function, forceinline=True, **_PART))


@functools.cache
def without_dispatch(
    function: Callable[..., int], signature: tuple[Any, ...]
) -> Callable[..., int]:
    """The machine code of an entry point for one signature, skipping the choice among them."""
    return cast(Callable[..., int], cast(Any, function).compile(signature))
