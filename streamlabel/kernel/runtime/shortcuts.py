"""Ways to start sooner. They lean on numba's private names, and do nothing if those move."""

import pickle
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import numba

_MOVED = (ImportError, AttributeError, TypeError)
#: Before this, llvmlite puts a function's attribute on its return value, and LLVM aborts.
_CAN_MARK_FUNCTIONS = numba.version_info.short >= (0, 66)


def replace_cache(
    dispatcher: Any, load: Callable[[Any], bytes | None], save: Callable[[Any, bytes], None]
) -> None:
    """Have numba load and save an entry point's machine code, by signature, through these.

    To load it, numba itself would first import its whole compiler, and SciPy: 40% of a start.
    """
    with suppress(*_MOVED):
        from numba.core.compiler import CompileResult
        from numba.core.runtime import rtsys
        from numba.core.serialize import dumps

        def load_overload(signature: Any, context: Any) -> Any:
            with suppress(*_MOVED):
                rtsys.initialize(context)
                if (code := load(signature)) is not None:
                    return CompileResult._rebuild(context, *pickle.loads(code))
            return None

        def save_overload(signature: Any, result: Any) -> None:
            with suppress(*_MOVED):
                # Such code holds addresses of this process.
                if not result.library.has_dynamic_globals:
                    save(signature, dumps(result._reduce()))

        dispatcher._cache.load_overload = load_overload
        dispatcher._cache.save_overload = save_overload


def processor(dispatcher: Any) -> Any:
    """The system, the processor and the instructions that its machine code is for."""
    return dispatcher.targetctx.codegen().magic_tuple()


def compile_as_whole(dispatcher: Any, merged: Collection[str]) -> None:
    """Tell LLVM that an entry point's parts have no other callers, so it may specialise them.

    Those whose names are among the `merged` are inlined, from numba 0.66 on.
    """
    with suppress(*_MOVED):
        dispatcher._compiler.pipeline_class = partial(_Pipeline, partial(_compile_whole, merged))


def compile_as_part(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only other compiled code calls. It is compiled once, and optimised there."""
    dispatcher = numba.njit(**options)(function)
    with suppress(*_MOVED):
        _ignore_constants(dispatcher)
    with suppress(*_MOVED):
        dispatcher._compiler.pipeline_class = partial(_Pipeline, _compile_for_linking)
    return dispatcher


def _ignore_constants(dispatcher: Any) -> None:
    """numba would compile the function anew for each constant that a caller passes."""
    find = dispatcher.get_call_template
    unliteral = numba.types.unliteral
    dispatcher.get_call_template = lambda args, kws: find(tuple(map(unliteral, args)), kws)


class _Pipeline:
    """Stands in for numba's compiler, and falls back on it."""

    def __init__(self, compile_with: Callable[..., Any], *arguments: Any) -> None:
        self._compile_with = compile_with
        self._arguments = arguments

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        from numba.core.compiler import Compiler

        with suppress(*_MOVED):
            return self._compile_with(Compiler(*self._arguments), function)
        return Compiler(*self._arguments).compile_extra(function)


def _compile_whole(merged: Collection[str], compiler: Any, function: Callable[..., Any]) -> Any:
    state = compiler.state
    library = state.library = state.targetctx.codegen().create_library(function.__name__)
    library.enable_object_caching()
    optimise = library._optimize_final_module

    def optimise_as_whole() -> None:
        for part in library._final_module.functions:
            if part.linkage.name == "linkonce_odr" and "streamlabel" in part.name:
                part.linkage = "internal"
                # numba writes a name's length before it, and tags after it.
                is_merged = any(f"{len(name)}{name}B" in part.name for name in merged)
                if is_merged and _CAN_MARK_FUNCTIONS:
                    part.add_function_attribute("alwaysinline")
        optimise()

    library._optimize_final_module = optimise_as_whole
    return compiler.compile_extra(function)


def _compile_for_linking(compiler: Any, function: Callable[..., Any]) -> Any:
    """numba would make machine code of the function alone, and again in each caller above it."""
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
