"""Ways to start sooner. They lean on numba's private names, and do nothing if those move."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

_MOVED = (ImportError, AttributeError, TypeError)


def load_without_compiler(dispatcher: Any) -> None:
    """numba's own cache first imports its whole compiler, and SciPy: 40% of a process's start."""
    with suppress(*_MOVED):
        from numba.core.runtime import rtsys

        cache = dispatcher._cache
        load_slowly = cache.load_overload

        def load(signature: Any, target_context: Any) -> Any:
            with suppress(*_MOVED):
                rtsys.initialize(target_context)
                return cache._load_overload(signature, target_context)
            return load_slowly(signature, target_context)

        cache.load_overload = load


def compile_as_part(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only other compiled code calls. It is compiled once, and optimised there."""
    dispatcher = numba.njit(**options)(function)
    with suppress(*_MOVED):
        _ignore_constants(dispatcher)
    with suppress(*_MOVED):
        dispatcher._compiler.pipeline_class = _PartCompiler
    return dispatcher


def _ignore_constants(dispatcher: Any) -> None:
    """numba would compile the function anew for each constant that a caller passes."""
    find = dispatcher.get_call_template
    unliteral = numba.types.unliteral
    dispatcher.get_call_template = lambda args, kws: find(tuple(map(unliteral, args)), kws)


class _PartCompiler:
    """numba would make machine code of the function alone, and again in each caller above it."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        from numba.core.compiler import Compiler

        with suppress(*_MOVED):
            return _compile_for_linking(Compiler(*self._arguments), function)
        return Compiler(*self._arguments).compile_extra(function)


def _compile_for_linking(compiler: Any, function: Callable[..., Any]) -> Any:
    state = compiler.state
    context = state.targetctx
    library = state.library = context.codegen().create_library(function.__name__)
    library._optimize_final_module = lambda: None
    library._finalize_final_module = lambda: setattr(library, "_finalized", True)
    state.flags = state.flags.copy()
    state.flags.no_compile = True
    result = compiler.compile_extra(function)
    # numba knows a compiled function by its entry point, which must be some built-in method.
    handle = object().__sizeof__
    context.insert_user_function(handle, result.fndesc, [library])
    return result._replace(entry_point=handle)
