"""The Python side of a `Work` record: the rules that go in, and where bars and labels are."""

import functools
import mmap
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamlabel.config import Config
from streamlabel.engine.columns import Column, horizon_word
from streamlabel.kernel import layout
from streamlabel.kernel.layout import BAR_FIELDS, Job, Output, Rules, Window, Windows, Work
from streamlabel.kernel.runtime.memory import address_of
from streamlabel.schema import BAR, LABEL, MISSING
from streamlabel.times import DAY, duration_nanoseconds

#: Where each of the job's fields is, as an index into `Workspace.words`.
JOB = {name: Work.word("job") + Job.word(name) for name in Job.hints}
#: The columns that nearly all bars have. The kernel looks at the others only if there are some.
_USUAL = frozenset({"time", "seq", "open", "high", "low", "close", "volume"})
#: What the kernel can write without working out returns.
_WITHOUT_RETURNS = frozenset(
    {*Window.hints, "outcome", "label", "ambiguous", "gapped", "position", "end_position"}
)
_POSITIONS = frozenset(name for name in Windows.hints if name.endswith("position"))
_COLUMN_NUMBERS = {name: number for number, name in enumerate(Windows.hints)}
_ABSENT_BAR = np.array(
    tuple(np.nan if BAR[name].is_float else MISSING for name in BAR_FIELDS), layout.Bar.dtype
).tobytes()


def _bytes_of(name: str) -> slice:
    start = Work.word(name) * 8
    return slice(start, start + Work.dtype[name].itemsize)


_RULES = _bytes_of("rules")
_GIVEN = _bytes_of("given")
_GIVEN_WORDS = {name: Work.word("given") + layout.Bar.word(name) for name in BAR_FIELDS}


@functools.cache
def output_dtype(name: str) -> np.dtype[Any]:
    """The type of a column of labels."""
    return np.dtype(LABEL[name].dtype) if name in LABEL else Windows.dtype[name].base


@functools.lru_cache(maxsize=256)
def encode_rules(config: Config, tick: int = 1) -> bytes:
    """The `Rules` record, for stamps that count `tick` nanoseconds."""
    estimator = config.volatility if isinstance(config.volatility, str) else "fixed"
    horizon = horizon_word(config.horizon)
    derived = {
        "estimator": getattr(layout, estimator.upper()),
        "fixed_volatility": config.volatility if estimator == "fixed" else 0.0,
        "returns": getattr(layout, config.returns.upper()),
        "events": getattr(layout, config.events.upper()),
        "horizon": horizon // tick if horizon < 0 else horizon,
        "atr_window": int(config.span or 0),
        "day": DAY // tick,
        "idle_from": duration_nanoseconds(config.max_idle) // tick + 1 if config.max_idle else 0,
        "close_only": config.touch == "close",
        "tie_is_profit": config.tie == "profit",
        "timeout_is_sign": config.timeout == "sign",
    }
    row = tuple(derived[name] if name in derived else getattr(config, name) for name in Rules.hints)
    return np.array(row, Rules.dtype).tobytes()


class Workspace:
    """Scratch memory for one thread. The caller keeps alive every array that it points it to."""

    def __init__(self) -> None:
        # Not NumPy's own memory, whose huge pages would make all of it resident at a touch.
        pages = mmap.mmap(-1, Work.dtype.itemsize, access=mmap.ACCESS_COPY)
        self._bytes = memoryview(pages)
        self.address = address_of(np.frombuffer(pages, np.uint8))
        #: The record, word by word. A memoryview is several times faster than an array.
        self.words = self._bytes.cast("q")
        self._floats = self._bytes.cast("d")
        self._outputs = np.zeros(len(Windows.hints) * Output.words(), np.int64)
        self.words[JOB["outputs"]] = address_of(self._outputs)

    def set(self, **job: int) -> None:
        """Set fields of the job."""
        for name, value in job.items():
            self.words[JOB[name]] = value

    def get(self, name: str) -> int:
        return self.words[JOB[name]]

    def set_rules(self, rules: bytes) -> None:
        self._bytes[_RULES] = rules

    def give(self, fields: Mapping[str, Any]) -> None:
        """Make these the fields of `given`, and the others absent. Raises TypeError, ValueError."""
        self._bytes[_GIVEN] = _ABSENT_BAR
        for name, value in fields.items():
            if BAR[name].is_float:
                self._floats[_GIVEN_WORDS[name]] = value
            else:
                self.words[_GIVEN_WORDS[name]] = value

    def read_from(self, columns: Mapping[str, Column], order: Column | None) -> None:
        for index, name in enumerate(BAR_FIELDS, JOB["sources"]):
            self.words[index] = address_of(columns[name]) if name in columns else 0
        self.set(
            order=0 if order is None else address_of(order),
            source_rows=len(columns["time"]),
            has_more=not _USUAL.issuperset(columns),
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
            wants_positions=not _POSITIONS.isdisjoint(columns),
        )
