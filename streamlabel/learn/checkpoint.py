"""A learner in one file, replaced whole, so that its model and its offsets always agree.

The envelope holds the learner's id, its state by name in MessagePack, and a pickle of what is the
user's own: the model, and the features and classes, which may be of any type.

A learner that refits also has a folder of parts. They are written before the file that names them,
and removed after it has ceased to.
"""

import pickle
from pathlib import Path
from typing import Any

from msgspec import Struct, msgpack

from streamlabel.envelope import Envelope
from streamlabel.errors import StateError
from streamlabel.learn import checkpoint_format_1 as format_1
from streamlabel.learn.stored import LargeValue, Pickled, State
from streamlabel.saving import replace_file

_ENVELOPE = Envelope(b"SLLC", 2, "learner's checkpoint")
#: The MessagePack extension type that stands for a value in the pickle, by its index.
_IN_PICKLE = 1
#: The one that stands for a `LargeValue`, by its name.
_IN_PART = 2
#: The id lies within so many bytes of the start, in every format.
_HEAD = 200


class _Body(Struct):
    id: str
    state: bytes
    pickled: bytes


def write(path: Path, learner_id: str, state: State) -> None:
    users_own: list[Any] = []
    parts: dict[str, LargeValue] = {}

    def set_aside(value: Any) -> msgpack.Ext:
        if isinstance(value, LargeValue):
            parts[f"{value.name}.pickle"] = value
            return msgpack.Ext(_IN_PART, value.name.encode())
        index = len(users_own)
        users_own.append(value.value if isinstance(value, Pickled) else value)
        return msgpack.Ext(_IN_PICKLE, index.to_bytes(4))

    packed = msgpack.encode(state, enc_hook=set_aside)
    body = msgpack.encode(_Body(learner_id, packed, _pickle(users_own)))
    folder = _folder_of_parts(path)
    written = {file.name for file in folder.glob("?" * 32 + ".pickle*")}
    for name in parts.keys() - written:
        folder.mkdir(exist_ok=True)
        replace_file(folder / name, _ENVELOPE.seal(_pickle(parts[name].value)))
    replace_file(path, _ENVELOPE.seal(body))
    for name in written - parts.keys():
        (folder / name).unlink(missing_ok=True)


def read(path: Path) -> tuple[str, State]:
    """The learner's id and its state."""
    data = path.read_bytes()

    def fetch(kind: int, place: memoryview) -> Any:
        if kind == _IN_PICKLE:
            return users_own[int.from_bytes(place)]
        name = bytes(place).decode()
        file = _folder_of_parts(path) / f"{name}.pickle"
        if not file.exists():
            raise StateError(f"{file} is missing: keep that folder with the checkpoint")
        return LargeValue(pickle.loads(_ENVELOPE.unseal(file.read_bytes())), name)

    try:
        if data.startswith(format_1.MAGIC):
            return format_1.read(data)
        body = msgpack.decode(_ENVELOPE.unseal(data), type=_Body)
        users_own = pickle.loads(body.pickled)
        return body.id, msgpack.decode(body.state, ext_hook=fetch)
    except (ImportError, AttributeError) as error:
        raise StateError(f"{path} holds a model whose code is not here: {error}") from error
    except StateError as error:
        raise StateError(f"{path}: {error}") from None


def refuse_to_overwrite_another(path: Path, learner_id: str) -> None:
    if not path.exists():
        return
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if learner_id.encode() in head:
        return
    if not head.startswith((_ENVELOPE.magic, format_1.MAGIC)):
        raise StateError(f"{path} is not a learner's checkpoint")
    raise StateError(
        f"{path} holds another learner: resume it with Learner.load, or remove the file"
    )


def _folder_of_parts(path: Path) -> Path:
    path = path.resolve()
    return path.with_name(f"{path.name}.fits")


def _pickle(value: Any) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise StateError(f"the model cannot be saved, since pickle refuses it: {error}") from error
