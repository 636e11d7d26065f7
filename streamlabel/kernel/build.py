"""Compiles the kernel's entry points now, and not on their first call.

`python -m streamlabel.kernel.build` fills the cache.
"""

import inspect
import logging
from typing import Any

from numba import types

from streamlabel.kernel import many_bars, one_bar, packing
from streamlabel.kernel.runtime.jit import without_dispatch

ENTRY_POINTS: tuple[Any, ...] = (
    many_bars.run,
    many_bars.screen,
    many_bars.count_keys,
    many_bars.place_keys,
    one_bar.step,
    packing.pack,
    packing.unpack,
    packing.count_states,
    packing.copy_newest_windows,
)


def compile_all() -> None:
    for function in ENTRY_POINTS:
        signature = (types.int64,) * len(inspect.signature(function).parameters)
        without_dispatch(
            function, one_bar.STEP_SIGNATURE if function is one_bar.step else signature
        )


if __name__ == "__main__":
    logging.disable()
    compile_all()
