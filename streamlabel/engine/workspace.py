"""The Python side of a `Work` record: the rules that go in, and where bars and labels are."""

import functools
import mmap
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import numpy as np

from streamlabel import sessions
from streamlabel.config import Config
from streamlabel.engine.columns import Column, horizon_word
from streamlabel.indicators import KINDS, MAX_INDICATORS, Indicator
from streamlabel.kernel import layout
from streamlabel.kernel.layout import (
    BAR_FIELDS,
    INDICATOR_FIELDS,
    Bars,
    Job,
    Output,
    RulesRecord,
    Setup,
    WindowRecord,
    Windows,
    Work,
)
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.kernel.runtime.records import WORD
from streamlabel.schema import BAR, LABEL, MISSING, QUOTES
from streamlabel.times import DAY, MAX_STAMP, duration_nanoseconds

#: Where each of the job's fields is, as an index into `Workspace.words`.
JOB = {name: Work.word("job") + Job.word(name) for name in Job.hints}
#: What the kernel can write without working out returns.
_WITHOUT_RETURNS = frozenset(
    {*WindowRecord.hints, "outcome", "label", "ambiguous", "gapped", "position", "end_position"}
)
#: Bytes before the record, so that its columns start on a line of the cache. That is 5% faster.
_PADDING = -Work.word("bars") * WORD % 64
_WITHOUT_MORE = layout.USUAL_FIELDS.union(QUOTES)
_POSITIONS = frozenset({"position", "end_position", "moment"})
_EXTRAS = frozenset({"known", "net", "mae", "mfe", "moment"})
_COLUMN_NUMBERS = {name: number for number, name in enumerate(Windows.hints)}
_BAR_COLUMN_NUMBERS = {name: number for number, name in enumerate(Bars.hints)}
ABSENT_BAR = np.array(
    tuple(np.nan if BAR[name].is_float else MISSING for name in BAR_FIELDS), layout.BarRecord.dtype
).tobytes()


def _bytes_of(name: str) -> slice:
    start = Work.word(name) * WORD
    return slice(start, start + Work.dtype[name].itemsize)


_RULES = _bytes_of("rules")
_BAR_PLACES = {name: (_bytes_of(name), Work.word(name)) for name in ("given", "revision")}
_BAR_WORDS = {name: layout.BarRecord.word(name) for name in BAR_FIELDS}


@functools.cache
def output_dtype(name: str) -> np.dtype[Any]:
    """The type of a column of labels."""
    if name in LABEL:
        return np.dtype(LABEL[name].dtype)
    return Windows.dtype[name].base if name in Windows.hints else np.dtype(np.float64)


@functools.lru_cache(maxsize=256)
def kernel_names(config: Config) -> dict[str, str]:
    """The kernel's column for each indicator."""
    return dict(zip(config.indicator_names, INDICATOR_FIELDS, strict=False))


def window_words(config: Config) -> int:
    """How many of a window's first words these rules use."""
    follows = config.trail or config.excursions
    has_more = config.weights or config.takes_signals or config.entry == "next_open"
    if follows or has_more or config.indicators:
        return layout.FULL_WORDS + len(config.indicators)
    return layout.CORE_WORDS


def needs_nanoseconds(config: Config, tick: int) -> bool:
    """Whether stamps that count `tick` nanoseconds are too coarse for these rules."""
    if config.session or config.every or config.interval:
        return True
    return horizon_word(config.horizon) < 0 and horizon_word(config.horizon) % tick != 0


@functools.lru_cache(maxsize=256)
def encode_rules(config: Config, tick: int = 1, touches: bool = True) -> bytes:
    """The `RulesRecord`, for stamps that count `tick` nanoseconds.

    Without `touches` no price reaches a barrier, which shows where the vertical ones stand.
    """
    estimator = config.volatility if isinstance(config.volatility, str) else "fixed"
    derived = {
        "estimator": getattr(layout, estimator.upper()),
        "fixed_volatility": config.volatility if estimator == "fixed" else 0.0,
        "atr_window": int(config.span or 0),
        "returns": getattr(layout, config.returns.upper()),
        "events": getattr(layout, config.events.upper()),
        "touch": getattr(layout, f"TOUCH_{config.touch.upper() if touches else 'NOTHING'}"),
        "tie": getattr(layout, f"TIE_{config.tie.upper()}"),
        "timeout_is_sign": config.timeout == "sign",
        "next_open": config.entry == "next_open",
        "follows": config.trail or config.excursions,
        "late_signal_waits": config.late_signal == "next",
        "misprint": 0.0 if config.returns == "difference" else config.misprint,
        "window_words": window_words(config),
        **_time_rules(config, tick),
        **_indicator_rules(config),
    }
    row = tuple(
        derived[name] if name in derived else getattr(config, name) for name in RulesRecord.hints
    )
    return np.array(row, RulesRecord.dtype).tobytes()


def _time_rules(config: Config, tick: int) -> dict[str, Any]:
    def ticks(duration: timedelta | None) -> int:
        return duration_nanoseconds(duration) // tick if duration else 0

    horizon = horizon_word(config.horizon)
    timed = (horizon < 0, config.session, config.interval, config.every, config.max_idle)
    rules = {
        "horizon": horizon // tick if horizon < 0 else horizon,
        "strict": config.deadline == "strict",
        "day": DAY // tick,
        "idle_from": ticks(config.max_idle) + 1 if config.max_idle else 0,
        "interval": ticks(config.interval),
        "every": ticks(config.every),
        "stamp_shift": config.stamped == "close",
        "is_timed": any(timed),
        "earliest": -MAX_STAMP - 1,
        "latest": MAX_STAMP,
        **dict.fromkeys(["parts", "part_count", "knows_holidays"], 0),
    }
    if config.session:
        parts = sessions.parts(config.session)
        rules.update(
            parts=address_of(parts),
            part_count=len(parts),
            knows_holidays=sessions.read_hours(config.session) is None,
            earliest=sessions.EARLIEST,
            latest=sessions.LATEST - 1,
        )
    return rules


def _indicator_rules(config: Config) -> dict[str, Any]:
    indicators = list(map(Indicator.parse, config.indicators))
    unused = [0] * (MAX_INDICATORS - len(indicators))
    looking_back = [own.length for own in indicators if own.kind in ("ret", "range")]
    return {
        "indicator_count": len(indicators),
        "indicator_kinds": [list(KINDS).index(own.kind) for own in indicators] + unused,
        "indicator_lengths": [own.length for own in indicators] + unused,
        "look_back": max(looking_back, default=0),
    }


class Workspace:
    """Scratch memory for one thread. The caller keeps alive every array that it points it to."""

    def __init__(self, record: type[Setup] = Work) -> None:
        # Not NumPy's own memory, whose huge pages would make all of it resident at a touch.
        pages = mmap.mmap(-1, _PADDING + record.dtype.itemsize, access=mmap.ACCESS_COPY)
        self._bytes = memoryview(pages)[_PADDING:]
        self.address = address_of(np.frombuffer(self._bytes, np.uint8))
        #: The record, word by word. A memoryview is several times faster than an array.
        self.words = self._bytes.cast("q")
        self._floats = self._bytes.cast("d")
        self._outputs = np.zeros(len(Windows.hints) * Output.words(), np.int64)
        self._bar_outputs = np.zeros(len(Bars.hints) * Output.words(), np.int64)
        self.set(outputs=address_of(self._outputs), bar_outputs=address_of(self._bar_outputs))

    def set(self, **job: int) -> None:
        """Set fields of the job."""
        for name, value in job.items():
            self.words[JOB[name]] = value

    def get(self, name: str) -> int:
        return self.words[JOB[name]]

    def record(self, name: str) -> bytes:
        """A field of the job that has several words."""
        start = JOB[name] * WORD
        return bytes(self._bytes[start : start + Job.dtype[name].itemsize])

    def set_rules(self, rules: bytes) -> None:
        self._bytes[_RULES] = rules

    def give(self, fields: Mapping[str, Any], bar: str = "given") -> None:
        """Make these the bar's fields, and the others absent. Raises TypeError, ValueError."""
        place, first = _BAR_PLACES[bar]
        self._bytes[place] = ABSENT_BAR
        for name, value in fields.items():
            if BAR[name].is_float:
                self._floats[first + _BAR_WORDS[name]] = value
            else:
                self.words[first + _BAR_WORDS[name]] = value

    def read_from(self, columns: Mapping[str, Column], order: Column | None) -> None:
        for index, name in enumerate(BAR_FIELDS, JOB["sources"]):
            self.words[index] = address_of(columns[name]) if name in columns else 0
        self.set(
            order=0 if order is None else address_of(order),
            source_rows=len(columns["time"]),
            has_more=not _WITHOUT_MORE.issuperset(columns),
            has_quotes=not columns.keys().isdisjoint(QUOTES),
        )

    def write_to(self, columns: Mapping[str, Column], capacity: int) -> None:
        table: list[int] = []
        for name, column in columns.items():
            table += _COLUMN_NUMBERS[name], address_of(column), column.strides[0], column.itemsize
        self._outputs[: len(table)] = table
        self.set(
            output_count=len(columns),
            capacity=capacity,
            wants_returns=not _WITHOUT_RETURNS.issuperset(columns),
            wants_extras=not _EXTRAS.isdisjoint(columns),
            wants_positions=not _POSITIONS.isdisjoint(columns),
        )

    def write_bars_to(self, columns: Mapping[str, Column]) -> None:
        """For columns of `Bars`, by position."""
        table: list[int] = []
        for name, column in columns.items():
            table += _BAR_COLUMN_NUMBERS[name], address_of(column), WORD, WORD
        self._bar_outputs[: len(table)] = table
        self.set(bar_output_count=len(columns))
