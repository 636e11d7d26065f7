"""What a publisher can send to the service, beside bars."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from streamlabel.schema import Bar, Count, Features, Time
from streamlabel.trade_sides import ABSENT, read_side


class Trade(Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """One trade, for a service that has `trade_bars` to build bars from."""

    symbol: str = ""
    time: Time
    price: float
    size: float | None = None
    #: Any number that rises with each trade of the symbol, such as the exchange's trade id.
    seq: Count | None = None
    #: Who began it: +1 or "buy", -1 or "sell". Without a side, the tick rule decides.
    side: bool | int | float | Annotated[str, Meta(max_length=40)] | None = None
    #: The side as Binance gives it: true if the seller began it.
    buyer_maker: bool | None = None

    def aggressor(self) -> float:
        """Its side, as `read_side` gives it."""
        if self.side is not None:
            return read_side("aggressor", self.side)
        if self.buyer_maker is not None:
            return read_side("buyer_maker", self.buyer_maker)
        return ABSENT


class Signal(Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """Opens a window on the first bar stamped at or after `time`: long for +1, short for -1."""

    symbol: str = ""
    time: Time
    side: int
    #: The rules that it is meant for; by default, all that have `events = "signal"`.
    name: str | None = None
    profit: float | None = None
    stop: float | None = None
    horizon: int | str | None = None
    profit_price: float | None = None
    stop_price: float | None = None
    cost: float | None = None
    features: Features | None = None


class Close(Struct, kw_only=True, omit_defaults=True, gc=False, forbid_unknown_fields=True):
    """Censors a symbol's open windows and frees its memory."""

    symbol: str = ""
    #: If the symbol has a later bar, the message is out of date and changes nothing.
    time: Time | None = None
    reason: Literal["closed", "gap"] = "closed"
    #: Also forget where the symbol stopped, so that older bars count again.
    forget: bool = False


class ClockMessage(Struct, kw_only=True, omit_defaults=True, gc=False, forbid_unknown_fields=True):
    """No bar or trade stamped at or before `time` is still to come."""

    #: Without one, here and in the topic, it holds for every symbol.
    symbol: str = ""
    time: Time


Item = Bar | Trade | Signal | Close | ClockMessage
#: What each input topic carries.
KINDS: dict[str, type[Item]] = {
    "bars": Bar,
    "trades": Trade,
    "signals": Signal,
    "close": Close,
    "clock": ClockMessage,
}
