"""Triple-barrier labels that are the same in research and live."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamlabel.errors import (
    BarError,
    ConfigError,
    InputError,
    LookAheadError,
    MissingExtraError,
    SignalError,
    StaleBarError,
    StateError,
    StreamlabelError,
)
from streamlabel.wire.errors import (
    BrokerError,
    DeniedError,
    OffsetError,
    ServiceError,
    StorageError,
)

if TYPE_CHECKING:
    from streamlabel.bars.frames import build_bars
    from streamlabel.client.publisher import Publisher
    from streamlabel.client.replay import replay
    from streamlabel.client.subscriber import subscribe
    from streamlabel.config import Config
    from streamlabel.files.bars import read_bars
    from streamlabel.files.signals import read_signals
    from streamlabel.findings.frames import check
    from streamlabel.learn import position_size
    from streamlabel.portfolio.frames import backtest
    from streamlabel.portfolio.result import Backtest
    from streamlabel.report import plot
    from streamlabel.report.page import write_report
    from streamlabel.schema import Bar, Label, Position, Window
    from streamlabel.service.settings import ServiceSettings
    from streamlabel.tables.batch import label
    from streamlabel.tables.hedge import hedge
    from streamlabel.tables.labeler import Labeler
    from streamlabel.tables.sweep import sweep
    from streamlabel.tables.trends import label_trends
    from streamlabel.tables.volatility import volatility
    from streamlabel.wire.broker import BrokerSettings
    from streamlabel.wire.entries import LoggedBar, LoggedLabel, LoggedMark, LoggedWindow
    from streamlabel.wire.items import Signal, Trade
    from streamlabel.wire.protocol import Progress, Reached

# Imported on first use, so that `--help` and the service do not wait for pandas.
_HOMES = {
    "Backtest": "portfolio.result",
    "Bar": "schema",
    "BrokerSettings": "wire.broker",
    "Config": "config",
    "Label": "schema",
    "Labeler": "tables.labeler",
    "LoggedBar": "wire.entries",
    "LoggedLabel": "wire.entries",
    "LoggedMark": "wire.entries",
    "LoggedWindow": "wire.entries",
    "Position": "schema",
    "Progress": "wire.protocol",
    "Publisher": "client.publisher",
    "Reached": "wire.protocol",
    "ServiceSettings": "service.settings",
    "Signal": "wire.items",
    "Trade": "wire.items",
    "Window": "schema",
    "backtest": "portfolio.frames",
    "build_bars": "bars.frames",
    "check": "findings.frames",
    "hedge": "tables.hedge",
    "label": "tables.batch",
    "label_trends": "tables.trends",
    "plot": "report",
    "position_size": "learn",
    "read_bars": "files.bars",
    "read_signals": "files.signals",
    "replay": "client.replay",
    "subscribe": "client.subscriber",
    "sweep": "tables.sweep",
    "volatility": "tables.volatility",
    "write_report": "report.page",
}

__all__ = [
    "Backtest",
    "Bar",
    "BarError",
    "BrokerError",
    "BrokerSettings",
    "Config",
    "ConfigError",
    "DeniedError",
    "InputError",
    "Label",
    "Labeler",
    "LoggedBar",
    "LoggedLabel",
    "LoggedMark",
    "LoggedWindow",
    "LookAheadError",
    "MissingExtraError",
    "OffsetError",
    "Position",
    "Progress",
    "Publisher",
    "Reached",
    "ServiceError",
    "ServiceSettings",
    "Signal",
    "SignalError",
    "StaleBarError",
    "StateError",
    "StorageError",
    "StreamlabelError",
    "Trade",
    "Window",
    "backtest",
    "build_bars",
    "check",
    "hedge",
    "label",
    "label_trends",
    "plot",
    "position_size",
    "read_bars",
    "read_signals",
    "replay",
    "subscribe",
    "sweep",
    "volatility",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamlabel' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"streamlabel.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
