"""The records that the labeler hands out. Stamps are integer nanoseconds since 1970, UTC."""

from typing import Any, Literal

from msgspec import Struct

Outcome = Literal["profit", "stop", "timeout"]
OUTCOMES: tuple[Outcome, ...] = ("profit", "stop", "timeout")
Features = dict[str, Any]
CensorReason = Literal["gap", "idle", "closed"]

#: The columns that a table of labels has by default, in order.
LABEL_COLUMNS = (
    *("symbol", "start", "end", "bars", "outcome", "label", "score", "ret", "side"),
    *("entry", "exit", "upper", "lower", "volatility", "ambiguous"),
)
WEIGHT_COLUMNS = ("uniqueness", "attribution")
#: The columns that a table of labels has on request.
EXTRA_COLUMNS = ("meta", "gapped", "nth", *WEIGHT_COLUMNS)


class Label(Struct, gc=False):
    """A resolved window. It is final."""

    symbol: str
    start: int
    end: int
    bars: int
    outcome: Outcome
    label: int
    score: float
    ret: float
    side: int
    entry: float
    exit: float
    upper: float
    lower: float
    volatility: float
    ambiguous: bool
    #: 1 if the bet made money after `cost`, else 0.
    meta: int
    #: The resolving bar opened at or beyond the barrier.
    gapped: bool
    #: How many earlier windows of the symbol share the stamp `start`.
    nth: int = 0
    uniqueness: float | None = None
    attribution: float | None = None
    features: Features | None = None


class Window(Struct, gc=False):
    """A window without a label: still open or, with a `reason`, censored."""

    symbol: str
    start: int
    #: Bars seen since entry.
    bars: int
    side: int
    entry: float
    upper: float
    lower: float
    volatility: float
    nth: int = 0
    features: Features | None = None
    reason: CensorReason | None = None


class Position(Struct, frozen=True):
    """Where a symbol's stream stands after its latest bar."""

    time: int
    seq: int | None
    close: float
    #: NaN while it warms up.
    volatility: float
    bars: int
    open_windows: int


def label_id(name: str, window: Label | Window) -> str:
    """An id that is the same on every run. Names hold no colon, so it cannot be ambiguous."""
    return f"{name}:{window.symbol}:{window.start}:{window.nth}"
