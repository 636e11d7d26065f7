"""Machine code on disk: one file for each entry point and signature.

numba's own files have no checksum, so a damaged one would be unpickled and run. These have one.
"""

import functools
import hashlib
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba

from streamlabel.envelope import Envelope
from streamlabel.errors import StateError
from streamlabel.kernel.runtime import shortcuts
from streamlabel.saving import replace_file

#: The machine code that was made when the package was built.
PREBUILT = Path(__file__).with_name("prebuilt")
_ENVELOPE = Envelope(b"SLMC", 1, "machine code")


def keep_on_disk(dispatcher: Any) -> None:
    """From now on the entry point is loaded if it can be, and else compiled and saved."""
    with suppress(RuntimeError):  # no folder is writable, so every process compiles for itself
        dispatcher.enable_caching()
    load = functools.partial(_load, dispatcher)
    save = functools.partial(_save, dispatcher)
    shortcuts.replace_cache(dispatcher, load, save)


def cached_file(dispatcher: Any, signature: Any) -> Path | None:
    """Where this machine's code is saved: in the folder that numba chose, if it found one."""
    folder = dispatcher.stats.cache_path
    return Path(folder, _file_name(dispatcher, signature)) if folder else None


def _load(dispatcher: Any, signature: Any) -> bytes | None:
    """The first file that is whole: the wheel's, then this machine's."""
    prebuilt = PREBUILT / _file_name(dispatcher, signature)
    for path in filter(None, [prebuilt, cached_file(dispatcher, signature)]):
        with suppress(OSError, StateError):
            return bytes(_ENVELOPE.unseal(path.read_bytes()))
    _say_that_it_compiles()
    return None


def _save(dispatcher: Any, signature: Any, code: bytes) -> None:
    if path := cached_file(dispatcher, signature):
        with suppress(OSError):  # a full disk costs only the next process's time
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, _ENVELOPE.seal(code), path.with_suffix(f".{os.getpid()}"))


def _file_name(dispatcher: Any, signature: Any) -> str:
    """It differs with our source, numba, Python and the processor, so no other code is ever run."""
    function = dispatcher.py_func
    versions = numba.__version__, sys.implementation.cache_tag
    key = function.__qualname__, signature, shortcuts.processor(dispatcher), versions
    digest = hashlib.sha256(repr(key).encode())
    return f"{function.__name__}-{digest.hexdigest()[:16]}.bin"


@functools.cache
def _say_that_it_compiles() -> None:
    logging.getLogger("streamlabel").warning(
        "compiling for this machine, which takes some seconds. Later runs start at once"
    )
