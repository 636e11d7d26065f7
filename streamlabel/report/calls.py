"""The Python call and the command that give a report's labels, for a reader to copy."""

import json
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from streamlabel.config import Config, derived_widths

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
    signals_timezone: str | None = None
    is_state_file: bool = False
    is_pandas: bool = True
    #: The page's own name without its suffix, which no command may write to.
    page: str = "report"


def calls(source: BarsOrigin, config: Config, is_cell: bool = False) -> dict[str, str | None]:
    """The text under the keys `python` and `command`, each to be ended by `narrowing`.

    A frame has no command. A cell of the grid counts complete entries alone.
    """
    rules = _changed_rules(config)
    inputs = "bars"
    if source.signals is not None:
        inputs += ", signals=signals"
        del rules["events"]
    keywords = rules | ({"complete": True} if is_cell else {})
    if not source.files:
        call = f"labels = sl.label({inputs}{_keywords(source.options | keywords)})"
        return {"python": call, "command": None}

    files = source.files[0] if len(source.files) == 1 else source.files
    lines = [f"bars = sl.read_bars({_literal(files)}{_keywords(source.options)})"]
    if source.only:
        lines.append(f"bars = bars[bars.symbol.isin({_literal(source.only)})]")
    if source.signals:
        own = {name: value for name, value in source.options.items() if name in _SIGNAL_OPTIONS}
        if source.signals_timezone:
            own["timezone"] = source.signals_timezone
        lines.append(f"signals = sl.read_signals({_literal(source.signals)}{_keywords(own)})")
    lines.append(f"labels = sl.label({inputs}{_keywords(keywords)})")

    # With a leading dash, a file would pass for a flag.
    words = ["streamlabel", "report", *(re.sub("^-(?=.)", "./-", name) for name in source.files)]
    signals = {"signals": source.signals, "signals_timezone": source.signals_timezone}
    flags = {name: value for name, value in signals.items() if value} | source.options | rules
    for name, value in (flags | {"output": _page_name(source.page, config)}).items():
        words += _flags(name, value)
    return {"python": "\n".join(lines), "command": shlex.join(words)}


def narrowing(source: BarsOrigin, symbol: str | None) -> dict[str, str]:
    """How the `calls` end, for one of the page's several symbols or for all of them."""
    lines = []
    if symbol is not None:
        if not source.is_pandas:
            lines.append("labels = labels.to_pandas()")
        lines.append(f"labels = labels[labels.symbol.astype(str) == {_literal(symbol)}]")
    flags = _flags("only", source.only if symbol is None else [symbol])
    return {
        "python": "".join(f"\n{line}" for line in lines),
        "command": "".join(f" {shlex.quote(flag)}" for flag in flags),
    }


def _page_name(own: str, config: Config) -> str:
    horizon = config.model_dump(mode="json")["horizon"]
    name = f"{own}-{config.profit:g}-{config.stop:g}-{horizon}.html"
    return re.sub(r"[^\w.-]", "_", name)


@derived_widths()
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
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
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
