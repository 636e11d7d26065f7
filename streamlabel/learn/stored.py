"""A learner's state as plain values by name, so that new fields and moved classes break nothing.

A name that an older checkpoint lacks keeps its initial value. The names are the stored format:
to change one, add a step to `checkpoint.read`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import Struct

State = dict[str, Any]
Record = TypeVar("Record", bound=Struct)


@dataclass
class Pickled:
    """Marks a value of the user's own, for which JSON will not do."""

    value: Any


def attributes(owner: object, names: Iterable[str]) -> State:
    """A leading underscore is no part of a stored name."""
    return {name.lstrip("_"): getattr(owner, name) for name in names}


def set_attributes(owner: object, names: Iterable[str], state: State) -> None:
    for name in names:
        if name.lstrip("_") in state:
            setattr(owner, name, state[name.lstrip("_")])


def record(kind: type[Record], state: State) -> Record:
    return kind(**{name: state[name] for name in kind.__struct_fields__ if name in state})
