"""A learner in one file, replaced whole, so that its model and its offset always agree.

The first line holds the format's name and version, the learner's id, and a checksum of the pickle
that follows. The pickle holds this package's objects, so a change to their fields is a new version.
"""

import io
import pickle
import zlib
from pathlib import Path
from typing import Any

from streamlabel.errors import StateError
from streamlabel.saving import replace_file

_NAME, _VERSION = b"streamlabel-learner", b"1"


def write(path: Path, learner_id: str, learner: object) -> None:
    try:
        body = pickle.dumps(learner, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise StateError(f"the model cannot be saved, since pickle refuses it: {error}") from error
    header = b"%b %b %b %d\n" % (_NAME, _VERSION, learner_id.encode(), zlib.crc32(body))
    replace_file(path, header + body)


def read(path: Path) -> Any:
    header, _, body = path.read_bytes().partition(b"\n")
    if _fields(path, header)[1:] != [b"%d" % zlib.crc32(body)]:
        raise StateError(f"{path} is damaged")
    try:
        return _Unpickler(io.BytesIO(body)).load()
    except (ImportError, AttributeError) as error:
        raise StateError(f"{path} holds a model whose code is not here: {error}") from error


def refuse_if_anothers(path: Path, learner_id: str) -> None:
    if path.exists():
        with path.open("rb") as file:
            if _fields(path, file.readline(200))[:1] != [learner_id.encode()]:
                raise StateError(
                    f"{path} holds another learner: resume it with Learner.load, or remove the file"
                )


def _fields(path: Path, header: bytes) -> list[bytes]:
    fields = header[:200].split()
    if fields[:1] != [_NAME]:
        raise StateError(f"{path} is not a learner's checkpoint")
    if fields[1:2] != [_VERSION]:
        raise StateError(f"{path} was written by another version of streamlabel")
    return fields[2:]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module.replace("service.entries", "wire.entries"), name)
