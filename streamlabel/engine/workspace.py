"""The Python side of a `WORK` record: the rules that go in, and where bars and labels are."""

import functools
import mmap
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import Column
from streamlabel.kernel import layout
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.times import DAY, duration_nanoseconds

_WINDOW_COLUMNS = {name: index for index, name in enumerate(layout.WINDOWS.names or ())}
#: What the kernel can write without working out returns.
_WITHOUT_RETURNS = frozenset({*(layout.WINDOW.names or ()), "outcome", "label", "ambiguous"})
_SMALL = {
    **dict.fromkeys(["outcome", "label", "side", "meta"], np.dtype(np.int8)),
    **dict.fromkeys(["ambiguous", "gapped"], np.dtype(np.bool_)),
}


def output_dtype(name: str) -> np.dtype[Any]:
    """The type of a column of labels."""
    return _SMALL.get(name) or layout.WINDOWS[name].base


def horizon_words(horizon: int | timedelta, unit: int = 1) -> tuple[int, int]:
    """A horizon as (bars, time), one of them 0, for stamps that count `unit` nanoseconds."""
    if isinstance(horizon, timedelta):
        return 0, -(-duration_nanoseconds(horizon) // unit)
    return horizon, 0


@functools.lru_cache(maxsize=256)
def encode_rules(config: Config, unit: int = 1) -> bytes:
    fixed = not isinstance(config.volatility, str)
    horizon_bars, horizon_time = horizon_words(config.horizon, unit)
    values = {
        "estimator": layout.FIXED if fixed else getattr(layout, str(config.volatility).upper()),
        "returns": getattr(layout, config.returns.upper()),
        "events": getattr(layout, config.events.upper()),
        "horizon_bars": horizon_bars,
        "horizon_time": horizon_time,
        "atr_window": int(config.span or 0),
        "day": DAY // unit,
        "idle_from": duration_nanoseconds(config.max_idle) // unit + 1 if config.max_idle else 0,
        "close_only": config.touch == "close",
        "tie_is_profit": config.tie == "profit",
        "timeout_is_sign": config.timeout == "sign",
        "fixed": config.volatility if fixed else 0.0,
    }
    fields = layout.RULES.names or ()
    row = tuple(values[name] if name in values else getattr(config, name) for name in fields)
    return np.array(row, layout.RULES).tobytes()


def _word(name: str, record: Any = layout.JOB) -> int:
    return int(record.fields[name][1]) // 8


CENSORED, CAPACITY, OPENED, SYMBOL = map(_word, ("censored", "capacity", "opened", "symbol"))
_ROWS, _TALLY = map(_word, ("rows", "tally"))
_ORDER, _OUTPUTS, _OPEN_FROM, _OPEN_UNTIL = map(
    _word, ("order", "outputs", "open_from", "open_until")
)
_WANTS_RETURNS, _SCREENED, _SOURCES, _TABLE = map(
    _word, ("wants_returns", "screened", "sources", "output_table")
)
_FRESH = _word("fresh", layout.WORK)
_RULES = slice(layout.JOB.itemsize, layout.JOB.itemsize + layout.RULES.itemsize)


class Workspace:
    """Scratch memory for one thread. The caller keeps alive every array that it points it to."""

    def __init__(self) -> None:
        # Not NumPy's own memory, whose huge pages would make all of it resident at a touch.
        pages = mmap.mmap(-1, layout.WORK.itemsize, access=mmap.ACCESS_COPY)
        self._memory = np.frombuffer(pages, np.int64)
        self.address = address_of(self._memory)
        self._bytes = self._memory.data.cast("B")
        #: The JOB record, word by word. A memoryview is several times faster than an array.
        self.job = self._bytes.cast("q")

    def set_rules(self, rules: bytes) -> None:
        self._bytes[_RULES] = rules

    def read_from(self, columns: Mapping[str, Column], order: Column | None) -> None:
        for index, name in enumerate(layout.OHLCV):
            self.job[_SOURCES + index] = address_of(columns[name]) if name in columns else 0
        self.job[_ORDER] = 0 if order is None else address_of(order)

    def write_to(self, columns: Mapping[str, Column]) -> None:
        job = self.job
        for index, (name, column) in enumerate(columns.items()):
            at = _TABLE + 4 * index
            job[at], job[at + 1] = _WINDOW_COLUMNS[name], address_of(column)
            job[at + 2], job[at + 3] = column.strides[0], column.itemsize
        job[_OUTPUTS] = len(columns)
        job[_WANTS_RETURNS] = not _WITHOUT_RETURNS.issuperset(columns)

    def count_in(self, tally: Column | None) -> None:
        self.job[_TALLY] = 0 if tally is None else address_of(tally)

    def fresh_window(self) -> Column:
        """The window that a single bar or signal has just opened, as an array of one `WINDOW`."""
        words = self._memory[_FRESH :: layout.COLUMN][: layout.WINDOW_WORDS]
        return words.copy().view(layout.WINDOW)

    def begin(self, open_from: int, open_until: int, screened: bool) -> None:
        """Start a run that opens windows in this range, and writes from row `open_from` on."""
        job = self.job
        job[_ROWS], job[CENSORED], job[_SCREENED] = open_from, 0, screened
        job[_OPEN_FROM], job[_OPEN_UNTIL] = open_from, open_until
