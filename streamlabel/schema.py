"""Every field of a bar, a window and a label, one line each.

The kernel's records, the columns of tables, the names that are recognised in files and messages,
and the compile cache's key all follow from these three classes.
"""

from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, get_args

from msgspec import Meta, Struct
from msgspec.structs import astuple, fields

Outcome = Literal["profit", "stop", "timeout"]
CensorReason = Literal[
    "gap", "idle", "closed", "empty", "crossed", "warmup", "misprint", "split", "revised"
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
CENSOR_REASONS: tuple[CensorReason, ...] = get_args(CensorReason)
#: How a window can end. Censored windows share the labels' way out of the kernel.
ENDINGS = (*OUTCOMES, *CENSOR_REASONS, "open")
#: Why a signal has entered on no bar.
NOT_ENTERED = ("waiting", "repeat", "no_side")
#: The `outcome` and the `reason` in a table that has rows for windows and signals without a label.
ALL_OUTCOMES = (*OUTCOMES, "open", "censored")
REASONS = (*CENSOR_REASONS, "open", *NOT_ENTERED)
Features = dict[str, Any]
#: On the wire, ISO 8601 text or an epoch number. Handed to a `Publisher`, an int is nanoseconds.
Time = int | float | str
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]

#: In a column of integers, an absent value. Absent floats are NaN.
MISSING = -(2**63)

#: Widths count volatilities. One outside these is plainly a fraction or a price.
NARROWEST_WIDTH = 0.05
WIDEST_WIDTH = 1000

Kind = Literal["time", "count", "number", "sign", "flag", "horizon", "outcome", "other"]
#: How a column of each kind is held. The kernel never sees one of the kind "other".
_DTYPES: dict[Kind, str] = {
    "time": "i8",
    "count": "i8",
    "number": "f8",
    "sign": "i1",
    "flag": "?",
    "horizon": "i8",
    "outcome": "i1",
    "other": "O",
}


class Values(NamedTuple):
    """What a field of a bar can hold. A column of its name that holds other things is not it."""

    least: float = float("-inf")
    #: The only values, if there are few.
    only: tuple[float, ...] = ()
    #: Words that tables write for a value, in small letters.
    words: tuple[tuple[str, float], ...] = ()
    #: For an event, which few bars have: the values that say none, the engine's own first.
    neutral: tuple[float, ...] = ()
    #: What an empty cell of a table says, if not that the bar lacks the field.
    blank: float | None = None


class Field(NamedTuple):
    """What the annotation of a record's field says about it."""

    kind: Kind
    meaning: str
    #: What else people call it, without case or punctuation. Where a table has several, the
    #: first wins.
    aliases: str = ""
    #: A table of labels has it only when asked.
    on_request: bool = False
    #: The setting without which it is not computed, or not read.
    needs: str = ""
    values: Values = Values()
    #: The field that it mostly equals. A message leaves it out where it does.
    same_as: str = ""

    @property
    def dtype(self) -> str:
        return _DTYPES[self.kind]

    @property
    def is_float(self) -> bool:
        """Whether a column of bars holds it as floats. Otherwise it holds 64-bit integers."""
        return self.kind in ("number", "flag")


def extra(kind: Kind, meaning: str, needs: str = "", same_as: str = "") -> Field:
    return Field(kind, meaning, on_request=True, needs=needs, same_as=same_as)


_SYMBOL = (
    "symbol ticker localsymbol sym tic stock tickersymbol symbolname instrument pair asset "
    "tscode code instrumentid permno name"
)
_TIME = (
    "unix unixtimestamp unixtime epoch timestamp datetime dateandtime opentime windowstart "
    "tsevent time date localtime gmttime timeutc utctime datetimeutc timestamputc utc ts dt "
    "timeopen starttime transacttime tradetime tradedate observationdate snappedat day "
    "siptimestamp participanttimestamp"
)
_CLOSE = (
    "close closelast closeprice priceclose closing closingprice pxlast settle settlement "
    "zamkniecie closeclosepriceadjustedforsplits"
)
_OPEN = "open openprice priceopen opening openingprice pxopen otwarcie"
_HIGH = "high highprice pricehigh pxhigh najwyzszy"
_LOW = "low lowprice pricelow pxlow najnizszy"
_VOLUME = "volume tickvol tickvolume vol basevolume volumefrom totalvolume sharestraded wolumen"
# Not Yahoo's "Stock Splits": its prices have the splits in them already.
_SPLIT = "split splitratio splitfactor splitcoefficient"
_DIVIDEND = "dividend exdividend divcash dividendamount"

FLAG_VALUES = Values(only=(0, 1), words=(("true", 1), ("false", 0)))
_SIDE_WORDS = (("buy", 1), ("long", 1), ("sell", -1), ("short", -1), ("flat", 0))
_SIDES = Values(only=(-1, 0, 1), words=_SIDE_WORDS + FLAG_VALUES.words, blank=0)
_RATIOS = Values(least=0, neutral=(1, 0))
_CASH = Values(least=0, neutral=(0,))
_ROLLS = Values(neutral=(0,))

Number = float | None
#: As a close, it stands for the mean of the last bid and the last ask.
_FROM_QUOTES = float("nan")
_width = partial(Field, "number", values=Values(least=0))
_event = partial(Field, "flag", values=FLAG_VALUES._replace(neutral=(0,)))


class Bar(Struct, kw_only=True, omit_defaults=True, repr_omit_defaults=True, gc=False):
    """One period of a symbol's prices. It needs a `time`, and a `close` or both sides' closes."""

    symbol: Annotated[str, Field("other", "the instrument", _SYMBOL)] = ""
    time: Annotated[Time, Field("time", "the stamp, as the source gives it", _TIME)]
    close: Annotated[float, Field("number", "the last price", _CLOSE)] = _FROM_QUOTES
    open: Annotated[Number, Field("number", "the first price", _OPEN)] = None
    high: Annotated[Number, Field("number", "the highest price", _HIGH)] = None
    low: Annotated[Number, Field("number", "the lowest price", _LOW)] = None
    volume: Annotated[Number, Field("number", "the size traded", _VOLUME)] = None
    seq: Annotated[Count | None, Field("count", "counts the symbol's bars by one")] = None
    nth: Annotated[Count, Field("other", "earlier bars with this stamp, if there is no seq")] = 0
    split: Annotated[Number, Field("number", "new shares per old", _SPLIT, values=_RATIOS)] = None
    dividend: Annotated[Number, Field("number", "cash a share", _DIVIDEND, values=_CASH)] = None
    volatility: Annotated[Number, _width("its own forecast", needs="takes_volatility")] = None
    side: Annotated[int | None, Field("number", "+1 for long, -1 for short", values=_SIDES)] = None
    profit: Annotated[Number, _width("its window's own profit width")] = None
    stop: Annotated[Number, _width("its window's own stop width")] = None
    horizon: Annotated[int | str | None, Field("horizon", "its window's own horizon")] = None
    profit_price: Annotated[Number, Field("number", "its window's profit barrier")] = None
    stop_price: Annotated[Number, Field("number", "its window's stop barrier")] = None
    roll: Annotated[Number, Field("number", "the new contract less the old", values=_ROLLS)] = None
    final: Annotated[bool | None, _event("the symbol ends with this bar")] = None
    after_gap: Annotated[bool | None, _event("bars are missing before this one")] = None
    possible_split: Annotated[bool | None, _event("the step to it may be an unlisted split")] = None
    after_revision: Annotated[bool | None, _event("a bar before this one was revised")] = None
    cost: Annotated[Number, _width("its window's own round-trip cost")] = None
    bid_open: Annotated[Number, Field("number", "the first bid")] = None
    bid_high: Annotated[Number, Field("number", "the highest bid")] = None
    bid_low: Annotated[Number, Field("number", "the lowest bid")] = None
    bid_close: Annotated[Number, Field("number", "the last bid")] = None
    ask_open: Annotated[Number, Field("number", "the first ask")] = None
    ask_high: Annotated[Number, Field("number", "the highest ask")] = None
    ask_low: Annotated[Number, Field("number", "the lowest ask")] = None
    ask_close: Annotated[Number, Field("number", "the last ask")] = None
    features: Annotated[Features | None, Field("other", "come back with its label")] = None
    closed: Annotated[bool, Field("other", "false marks an unfinished bar")] = True

    def __post_init__(self) -> None:
        if self.close is _FROM_QUOTES:
            if self.bid_close is None or self.ask_close is None:
                raise TypeError("without a `bid_close` and an `ask_close`, a bar needs a `close`")
            self.close = (self.bid_close + self.ask_close) / 2

    def _asdict(self) -> dict[str, Any]:
        """The fields that are set, as in `labeler.update(**bar._asdict())`."""
        values = zip(self.__struct_fields__, astuple(self), _BAR_DEFAULTS, strict=True)
        return {name: value for name, value, default in values if value != default}


_BAR_DEFAULTS = tuple(field.default for field in fields(Bar))


class Label(Struct, gc=False):
    """A resolved window. It is final. Stamps are integer nanoseconds since 1970, UTC."""

    symbol: Annotated[str, Field("other", "the instrument")]
    start: Annotated[int, Field("time", "the stamp of the entry bar")]
    end: Annotated[int, Field("time", "the stamp of the resolving bar")]
    bars: Annotated[int, Field("count", "bars after entry, the resolving one included")]
    outcome: Annotated[Outcome, Field("outcome", "which barrier came first")]
    label: Annotated[int, Field("sign", "+1 or -1; at a timeout 0, or the sign of ret")]
    score: Annotated[float, Field("number", "how far toward a barrier it got, from -1 to 1")]
    ret: Annotated[float, Field("number", "the return from entry to exit, times side")]
    side: Annotated[int, Field("sign", "+1 for long, -1 for short")]
    entry: Annotated[float, Field("number", "the price at which the window opened")]
    exit: Annotated[float, Field("number", "the price at which it ended")]
    upper: Annotated[float, Field("number", "the upper barrier, or NaN")]
    lower: Annotated[float, Field("number", "the lower barrier, or NaN")]
    volatility: Annotated[float, Field("number", "as it stood at entry")]
    ambiguous: Annotated[bool, Field("flag", "the resolving bar reached both barriers")]
    meta: Annotated[int, extra("sign", "1 if the bet made money after cost, else 0")]
    gapped: Annotated[bool, extra("flag", "the resolving bar opened at or beyond the barrier")]
    nth: Annotated[int, extra("count", "earlier windows of the symbol with this start")] = 0
    uniqueness: Annotated[Number, extra("number", "the mean of 1 / open windows", "weights")] = None
    attribution: Annotated[Number, extra("number", "its share of the returns", "weights")] = None
    known: Annotated[int, extra("time", "when it could first be known", same_as="end")] = MISSING
    net: Annotated[Number, extra("number", "ret less cost", "cost", same_as="ret")] = None
    mae: Annotated[Number, extra("number", "the worst return before exit", "excursions")] = None
    mfe: Annotated[Number, extra("number", "the best return before exit", "excursions")] = None
    signal_time: Annotated[int | None, extra("time", "of its signal", "takes_signals")] = None
    features: Annotated[Features | None, Field("other", "as they stood at entry")] = None


class Window(Struct, gc=False):
    """A window without a label: still open or, with a `reason`, censored.

    Its other fields are those of a `Label`, and `bars` counts the bars that it has seen.
    """

    symbol: str
    start: int
    bars: int
    side: int
    entry: float
    upper: float
    lower: float
    volatility: float
    nth: int = 0
    features: Features | None = None
    reason: CensorReason | None = None
    signal_time: int | None = None


class Position(Struct, frozen=True):
    """Where a symbol's stream stands after its latest bar."""

    time: int
    seq: int | None
    close: float
    #: NaN while it warms up.
    volatility: float
    bars: int
    open_windows: int


def _described(record: type[Struct]) -> dict[str, Field]:
    return {name: hint.__metadata__[-1] for name, hint in record.__annotations__.items()}


BAR = _described(Bar)
LABEL = _described(Label)

#: The fields of a bar that go to the kernel, each as one column.
BAR_COLUMNS = tuple(name for name, field in BAR.items() if field.kind != "other")
#: The flags that put a hole before their bar, and the reason that each gives to the windows it
#: censors. Of several on one bar, the first wins.
HOLE_FLAGS: dict[str, CensorReason] = {
    "after_gap": "gap",
    "possible_split": "split",
    "after_revision": "revised",
}
#: A bar has quotes if it has both `QUOTED_CLOSES`. Without them its other quotes are ignored.
QUOTES = tuple(name for name in BAR if name.startswith(("bid_", "ask_")))
QUOTED_CLOSES = ("bid_close", "ask_close")
#: What a bar or a signal can say about the window that it opens.
BARRIER_PRICES = ("profit_price", "stop_price")
TERMS = ("side", "profit", "stop", "horizon", *BARRIER_PRICES, "cost")
#: Everyday words, which in a table of bars are a window's own terms only on request.
OWN_TERMS = ("profit", "stop", "horizon", "cost")
#: The columns that a table of labels has by default, in order.
LABEL_COLUMNS = tuple(n for n, field in LABEL.items() if not field.on_request and n != "features")
#: The columns that a table of labels has on request.
EXTRA_COLUMNS = tuple(name for name, field in LABEL.items() if field.on_request)
#: In a frame's `attrs`, this lists the columns that were copied at entry, or are indicators.
FEATURE_COLUMNS = "streamlabel.features"
WEIGHT_COLUMNS = tuple(name for name, field in LABEL.items() if field.needs == "weights")


def label_id(name: str, window: Label | Window) -> str:
    """An id that is the same on every run. Names hold no colon, so it cannot be ambiguous."""
    return f"{name}:{window.symbol}:{window.start}:{window.nth}"
