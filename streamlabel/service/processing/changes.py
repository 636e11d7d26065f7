"""What the journal holds: each change that admitted input has made to a symbol.

These are decisions already taken, so recovery applies them without judging anything. They are
stored by tag and field name: a release may add a kind of change, or a field with a default.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from streamlabel.engine.columns import BAR_DEFAULTS, by_field
from streamlabel.schema import Bar, CensorReason
from streamlabel.service.processing.symbol_state import Held
from streamlabel.wire.items import Signal, Trade

#: Bars wait as objects until there are this many, and are then packed.
_RUN_BARS = 1000
_pack = msgspec.msgpack.Encoder().encode


class BarsCounted(Struct, tag="bars", omit_defaults=True):
    count: int
    #: For each field that any of them has, an array of its values. Times are in nanoseconds.
    columns: dict[str, Raw]
    sender: str = ""
    #: The rules under which they opened no window, because of `max_open_windows`.
    full: tuple[str, ...] = ()
    #: A repair has put them among the kept bars, so they have no offsets of their own.
    is_repair: bool = False

    @property
    def logged(self) -> int:
        return 0 if self.is_repair else self.count

    @classmethod
    def of(cls, fields: dict[str, list[Any]], sender: str, full: tuple[str, ...]) -> "BarsCounted":
        """From what `by_field` gives."""
        columns = {name: Raw(_pack(values)) for name, values in fields.items()}
        return cls(len(fields["time"]), columns, sender, full)

    def column(self, name: str) -> list[Any]:
        if name not in self.columns:
            return [BAR_DEFAULTS[name]] * self.count
        return msgspec.msgpack.decode(self.columns[name], type=list)

    def bars(self) -> Iterator[Bar]:
        names = [name for name in self.columns if name in BAR_DEFAULTS]
        for values in zip(*map(self.column, names), strict=True):
            yield Bar(**dict(zip(names, values, strict=True)))

    def bars_at(self, places: list[int]) -> list[Bar]:
        columns = {n: self.column(n) for n in self.columns if places and n in BAR_DEFAULTS}
        return [Bar(**{name: own[place] for name, own in columns.items()}) for place in places]


class _OfSymbol(Struct):
    symbol: str


class _AtTime(_OfSymbol):
    time: int


class TradeCounted(_OfSymbol, tag="trade", omit_defaults=True):
    """A bar that it finishes is a change of its own."""

    trade: Trade
    sender: str = ""


class SignalCounted(_OfSymbol, tag="signal"):
    signal: Signal
    #: The rules that took it.
    name: str


class Advanced(_AtTime, tag="clock"):
    """No bar stamped at or before `time` is still to come."""


class TradesEnded(_AtTime, tag="trades_ended"):
    """The clock has finished a time bar, which is a change of its own."""


class Missed(_AtTime, tag="missed"):
    """A bar with this stamp was refused."""


class Begun(_AtTime, tag="begun"):
    """A bar with this stamp has been seen unfinished."""


class Overtook(_AtTime, tag="overtook"):
    """A sound bar with this stamp has come too late to count before the symbol's last."""


class Revised(_OfSymbol, tag="revised"):
    """Another version has come of a bar that counted, and stands."""

    counted: Bar
    bar: Bar


class HeldChanged(_OfSymbol, tag="held", omit_defaults=True):
    """The symbol's queue is now `keep` of its old items, after the first `skip`, and these."""

    held: list[Held]
    skip: int = 0
    keep: int = 0


class Replaced(_OfSymbol, tag="replaced"):
    """The symbol's newest bar has given way to this version. The one before had that stamp."""

    bar: Bar
    before: int


class Promised(_AtTime, tag="promised"):
    """A clock waits for bars to settle."""


class FellIdle(_OfSymbol, tag="idle"):
    """It leaves memory."""


class Woke(_OfSymbol, tag="woke"):
    """An idle symbol comes back into memory."""


class Resumed(_OfSymbol, tag="resumed"):
    """Since the file was restored, the symbol's feed has shown that it carries on from there."""


class Closed(_OfSymbol, tag="closed", omit_defaults=True):
    reason: CensorReason
    #: Where it stopped is forgotten too.
    forget: bool = False
    #: Its last stamp was a stray one, and it goes on from this time.
    back_to: int | None = None


_AtTheGate = HeldChanged | Replaced | Promised | Begun | Overtook
#: What `SymbolTable.make` takes.
Decided = _AtTheGate | Advanced | Missed | Revised | FellIdle | Woke | Resumed | Closed
SymbolChange = TradeCounted | SignalCounted | TradesEnded | Decided
Change = BarsCounted | SymbolChange
#: What censors or opens windows between two bars, and leaves no trace in either.
Break = Missed | Closed | Revised | SignalCounted


class Recorder:
    """The changes since the last commit, packed. Single bars that follow one another become one."""

    def __init__(self) -> None:
        self._packed: list[Raw | BarsCounted] = []
        self._bars: list[Bar] = []
        self._terms: tuple[str, tuple[str, ...]] = ("", ())

    def add(self, change: Change) -> None:
        self._pack_bars()
        self._packed.append(change if isinstance(change, BarsCounted) else Raw(_pack(change)))

    def add_bar(self, bar: Bar, sender: str, full: tuple[str, ...]) -> None:
        if (sender, full) != self._terms or len(self._bars) >= _RUN_BARS:
            self._pack_bars()
            self._terms = (sender, full)
        self._bars.append(bar)

    def packed(self) -> list[Raw | BarsCounted]:
        self._pack_bars()
        return self._packed

    def bars(self) -> list[BarsCounted]:
        return [change for change in self.packed() if isinstance(change, BarsCounted)]

    def clear(self) -> None:
        self._packed = []
        self._bars = []

    def _pack_bars(self) -> None:
        if self._bars:
            self._packed.append(BarsCounted.of(by_field(self._bars), *self._terms))
            self._bars = []


def is_storable(item: object) -> bool:
    try:
        _pack(item)
    except (ValueError, OverflowError):
        return False
    return True
