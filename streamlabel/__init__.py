"""Triple-barrier labels that are the same in research and live."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamlabel.errors import (
    BarError,
    ConfigError,
    InputError,
    LookAheadError,
    SignalError,
    StaleBarError,
    StateError,
    StreamlabelError,
)

if TYPE_CHECKING:
    from streamlabel.client.subscriber import subscribe
    from streamlabel.config import Config
    from streamlabel.files.bars import read_bars
    from streamlabel.files.trades import build_bars
    from streamlabel.learn import position_size
    from streamlabel.report import plot
    from streamlabel.report.page import write_report
    from streamlabel.schema import Bar, Label, Window
    from streamlabel.tables import Labeler, label

# Imported on first use, so that `--help` and the service do not wait for pandas.
_HOMES = {
    "Bar": "schema",
    "Config": "config",
    "Label": "schema",
    "Labeler": "tables",
    "Window": "schema",
    "build_bars": "files.trades",
    "label": "tables",
    "read_bars": "files.bars",
    "plot": "report",
    "subscribe": "client.subscriber",
    "write_report": "report.page",
    "position_size": "learn",
}

__all__ = [
    "Bar",
    "BarError",
    "Config",
    "ConfigError",
    "InputError",
    "Label",
    "Labeler",
    "LookAheadError",
    "SignalError",
    "StaleBarError",
    "StateError",
    "StreamlabelError",
    "Window",
    "build_bars",
    "label",
    "plot",
    "position_size",
    "read_bars",
    "subscribe",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamlabel' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamlabel.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
