"""A learner's state as plain values by name, so that new fields and moved classes break nothing.

A name that an older checkpoint lacks keeps its initial value. The names are the stored format:
to change one, add a step to `checkpoint.read`.
"""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

State = dict[str, Any]
Record = TypeVar("Record", bound=Struct)


class Pickled:
    """Marks what is the user's own, and so may be of any type."""

    def __init__(self, value: Any) -> None:
        self.value = value


class LargeValue:
    """A large value that never changes. It is pickled once, to a file beside the checkpoint."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        self.value = value
        self.name = name or uuid.uuid4().hex


def attributes(owner: object, names: Iterable[str]) -> State:
    """A leading underscore is no part of a stored name."""
    return {name.lstrip("_"): getattr(owner, name) for name in names}


def set_attributes(owner: object, names: Iterable[str], state: State) -> None:
    for name in names:
        if name.lstrip("_") in state:
            setattr(owner, name, state[name.lstrip("_")])


def table(records: Sequence[Struct], users_own: Sequence[str]) -> State:
    """The records, with the fields that hold the user's own values set apart as columns."""
    blank = dict.fromkeys(users_own)
    columns = {name: [getattr(one, name) for one in records] for name in users_own}
    return {"rows": [replace(one, **blank) for one in records], "columns": Pickled(columns)}


def rows(state: State) -> list[State]:
    """The fields of each record of a stored `table`."""
    found: list[State] = state["rows"]
    for name, values in state["columns"].items():
        for row, value in zip(found, values, strict=True):
            row[name] = value
    return found


def record(kind: type[Record], state: State) -> Record:
    return kind(**{name: state[name] for name in kind.__struct_fields__ if name in state})
