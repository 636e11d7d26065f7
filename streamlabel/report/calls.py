"""The Python call and the command that give a report's labels, for a reader to copy."""

import json
import shlex
from dataclasses import dataclass, field
from typing import Any

from streamlabel.config import Config

_SIGNAL_OPTIONS = ("timezone", "dayfirst")


@dataclass
class BarsOrigin:
    """Where the bars came from."""

    #: The files' names. Without any, the bars were a frame.
    files: list[str] = field(default_factory=list)
    #: The keywords of `read_bars` or, for a frame, those of `label` that are not rules.
    options: dict[str, Any] = field(default_factory=dict)
    only: list[str] = field(default_factory=list)
    #: The name of the file of signals; empty for a frame of them, and None if there are none.
    signals: str | None = None
    is_state_file: bool = False


def calls(source: BarsOrigin, config: Config) -> dict[str, str | None]:
    """The text under the keys `python` and `command`. A frame has no command."""
    rules = _changed_rules(config)
    inputs = "bars"
    if source.signals is not None:
        inputs += ", signals=signals"
        del rules["events"]
    if not source.files:
        call = f"labels = sl.label({inputs}{_keywords(source.options | rules)})"
        return {"python": call, "command": None}

    files = source.files[0] if len(source.files) == 1 else source.files
    lines = [f"bars = sl.read_bars({_literal(files)}{_keywords(source.options)})"]
    if source.only:
        lines.append(f"bars = bars[bars.symbol.isin({_literal(source.only)})]")
    if source.signals:
        own = {name: value for name, value in source.options.items() if name in _SIGNAL_OPTIONS}
        lines.append(f"signals = sl.read_signals({_literal(source.signals)}{_keywords(own)})")
    lines.append(f"labels = sl.label({inputs}{_keywords(rules)})")

    words = ["streamlabel", "report", *source.files]
    if source.signals:
        words += _flags("signals", source.signals)
    for name, value in (source.options | {"only": source.only} | rules).items():
        words += _flags(name, value)
    return {"python": "\n".join(lines), "command": shlex.join(words)}


def _changed_rules(config: Config) -> dict[str, Any]:
    """The fewest settings that give these rules. Some defaults depend on other settings."""
    defaults = Config().model_dump(mode="json")
    given = config.model_dump(mode="json")
    changed = {name: value for name, value in given.items() if value not in (defaults[name], None)}
    implied = Config(**changed).model_dump(mode="json")
    return changed | {name: value for name, value in given.items() if value != implied[name]}


def _keywords(values: dict[str, Any]) -> str:
    return "".join(f", {name}={_literal(value)}" for name, value in values.items())


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    return repr(value)


def _flags(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if name == "fields":
        return [f"--map={key}={column or ''}" for key, column in value.items()]
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        return [f"--{flag}={one}" for one in value]
    return [f"--{flag}={value if isinstance(value, str) else _literal(value)}"]
