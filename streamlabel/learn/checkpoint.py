"""A learner in one file, replaced whole, so that its model and its offsets always agree.

The envelope holds a line with the learner's id, a line of JSON with its state by name, and a pickle
of what is the user's own: the model, the inputs that it has yet to learn, and any value in the
state that JSON has no type for, such as a class that is a NumPy integer.
"""

import json
import pickle
from pathlib import Path
from typing import Any

from streamlabel.envelope import Envelope
from streamlabel.errors import StateError
from streamlabel.learn import checkpoint_format_1 as format_1
from streamlabel.learn.stored import Pickled, State
from streamlabel.saving import replace_file

_ENVELOPE = Envelope(b"SLLC", 2, "learner's checkpoint")
#: Stands in the JSON for a value that is in the pickle.
_PICKLED = "\0pickled"
#: The id lies within so many bytes of the start, in every format.
_HEAD = 200


def write(path: Path, learner_id: str, state: State) -> None:
    users_own: list[Any] = []

    def set_aside(value: Any) -> State:
        users_own.append(value.value if isinstance(value, Pickled) else value)
        return {_PICKLED: len(users_own) - 1}

    # Unlike msgspec, the standard library keeps NaN and infinity.
    text = json.dumps(state, default=set_aside, separators=(",", ":"))
    try:
        pickled = pickle.dumps(users_own, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise StateError(f"the model cannot be saved, since pickle refuses it: {error}") from error
    replace_file(path, _ENVELOPE.seal(b"\n".join([learner_id.encode(), text.encode(), pickled])))


def read(path: Path) -> tuple[str, State]:
    """The learner's id and its state."""
    data = path.read_bytes()
    try:
        if data.startswith(format_1.MAGIC):
            return format_1.read(data)
        learner_id, text, pickled = bytes(_ENVELOPE.unseal(data)).split(b"\n", 2)
        users_own = pickle.loads(pickled)
    except (ImportError, AttributeError) as error:
        raise StateError(f"{path} holds a model whose code is not here: {error}") from error
    except StateError as error:
        raise StateError(f"{path}: {error}") from None

    def put_back(fields: State) -> Any:
        return users_own[fields[_PICKLED]] if _PICKLED in fields else fields

    return learner_id.decode(), json.loads(text, object_hook=put_back)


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
