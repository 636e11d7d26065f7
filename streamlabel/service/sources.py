"""The `[[inputs]]` tables: where other programs publish, and which of their keys is which field."""

import re
from collections.abc import Container
from typing import Any, Literal, Self
from urllib.parse import unquote

from pydantic import Field, field_validator, model_validator

from streamlabel.config import Settings
from streamlabel.errors import InputError
from streamlabel.wire.items import KINDS

_SYMBOL = "{symbol}"
_LEVEL = re.compile(r"[^+#{}\0]+|\+|\{symbol\}")
_ABSENT = object()
_Value = bool | int | str


class InputSettings(Settings):
    """One `[[inputs]]` table. A path is keys with dots between them, such as `k.c` or `row.4`."""

    topic: str = Field(description="an MQTT filter; a level {symbol} is a + that names the symbol")
    kind: Literal["bars", "trades", "signals"] = "bars"
    items: str | None = Field(
        default=None, description="the path of the item or array, in a message that has it"
    )
    where: dict[str, _Value | tuple[_Value, ...]] = Field(
        default={}, description="take only the items with this value, or one of these, at each path"
    )
    fields: dict[str, str] = Field(
        default={}, description="the path of each field; without any, keys match by name"
    )
    features: dict[str, str] = Field(default={}, description="the path of each feature")

    @field_validator("topic")
    @classmethod
    def _check_topic(cls, topic: str) -> str:
        levels = topic.removesuffix("/#").split("/")
        if not all(map(_LEVEL.fullmatch, levels)) or levels.count(_SYMBOL) > 1:
            raise ValueError("each level must be text, + or one {symbol}, and only the last #")
        if topic.startswith("$"):
            raise ValueError("a shared subscription would deal a symbol's bars to several workers")
        return topic

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        known = KINDS[self.kind].__struct_fields__
        for name in [*self.fields, *["features"] * bool(self.features)]:
            if name not in known:
                raise ValueError(f"{self.kind} have no field {name!r}, only {', '.join(known)}")
        return self

    @property
    def filter(self) -> str:
        return self.topic.replace(_SYMBOL, "+")

    def symbol_in(self, topic: str) -> str:
        levels = self.topic.split("/")
        if _SYMBOL not in levels:
            return ""
        return unquote(topic.split("/")[levels.index(_SYMBOL)])

    def unwrap(self, message: Any) -> list[Any]:
        """The items in a message, or in one element of a message that is an array."""
        inner = _at(message, self.items) if self.items else _ABSENT
        if inner is _ABSENT:
            return [message]
        return inner if isinstance(inner, list) else [inner]

    def wants(self, item: Any) -> bool:
        """Raises InputError for an item of another shape, lest a wrong path skip all in silence."""
        for path, wanted in self.where.items():
            value = _at(item, path)
            if value is _ABSENT:
                raise InputError(f"it has no `{path}`")
            if value not in (wanted if isinstance(wanted, tuple) else (wanted,)):
                return False
        return True

    def pick(self, item: Any, only: Container[str] | None = None) -> dict[str, Any]:
        """Raises InputError if a field is not there: a bar without its range gets other labels."""
        picked = {}
        for name, path in self.fields.items():
            if only is not None and name not in only:
                continue
            picked[name] = _at(item, path.removesuffix("?"))
            if picked[name] is _ABSENT:
                if not path.endswith("?"):
                    raise InputError(f"it has no `{path}` for the field `{name}`")
                del picked[name]
        return picked

    def pick_features(self, item: Any) -> dict[str, Any]:
        values = {name: _at(item, path) for name, path in self.features.items()}
        return {name: None if value is _ABSENT else value for name, value in values.items()}


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return _ABSENT
    return value
