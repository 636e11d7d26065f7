"""The settings that decide what a label is."""

import difflib
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)

from streamlabel.errors import ConfigError
from streamlabel.indicators import Indicator, parse_indicators
from streamlabel.schema import BARRIER_PRICES, NARROWEST_WIDTH, WIDEST_WIDTH
from streamlabel.sessions import check_session
from streamlabel.times import format_duration, parse_duration

MAX_HORIZON_BARS = 10**12
MAX_HORIZON = timedelta(days=36_500)
MAX_SPAN = 10**7
#: The settings that say which bars count, and where the holes are.
BAR_SETTINGS = ("session", "stamped", "interval", "max_idle", "misprint")
#: What is often taken for a setting, and where it belongs.
_NOT_SETTINGS = {
    **dict.fromkeys(("side", *BARRIER_PRICES), "it is a column of the bars or the signals"),
    "timezone": "give it to read_bars, or to a frame's times by tz_localize",
}
_are_widths_derived = ContextVar("are_widths_derived", default=False)


@contextmanager
def derived_widths() -> Iterator[None]:
    """Rules made in here warn of no odd width, since it comes from rules that already did."""
    token = _are_widths_derived.set(True)
    try:
        yield
    finally:
        _are_widths_derived.reset(token)


class Settings(BaseModel):
    """A frozen group of settings whose errors name the setting at fault."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_default=True,
        hide_input_in_errors=True,
    )

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise ConfigError("; ".join(map(self._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, fault: Any) -> str:
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            near = difflib.get_close_matches(name, cls.model_fields, n=1)
            return f"unknown setting {name!r}" + (f" (did you mean {near[0]!r}?)" if near else "")
        cause: str = fault["msg"].removeprefix("Value error, ")
        return f"{name}: {cause}" if name else cause


def _number(value: Any) -> float:
    """NaN for what is not one. NumPy's durations and booleans would pass for numbers."""
    try:
        return math.nan if isinstance(value, bool) or _is_numpy_duration(value) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _is_numpy_duration(value: Any) -> bool:
    return type(value).__name__ == "timedelta64"


def _duration(value: Any) -> timedelta:
    if _is_numpy_duration(value):
        value = value.astype("m8[us]").item()
    duration = parse_duration(value) if isinstance(value, str) else value
    if not isinstance(duration, timedelta) or not timedelta(0) < duration <= MAX_HORIZON:
        raise ValueError("must be a duration such as '2h' or '7D', above 0 and up to 100 years")
    return timedelta(duration.days, duration.seconds, duration.microseconds)


def parse_horizon(value: Any) -> int | timedelta:
    """A count of bars, or a duration. Raises ValueError."""
    if value is None:
        raise ValueError("must be a number of bars or a duration; 0 turns it off")
    bars = _number(value)
    if math.isnan(bars):
        return _duration(value)
    if not 0 <= bars <= MAX_HORIZON_BARS or not bars.is_integer():
        raise ValueError("must be a whole number of bars from 0 to 10**12, or a duration")
    return int(bars)


def _volatility(value: Any) -> str | float:
    if isinstance(value, str) and value in ("ewm", "afml", "atr", "given"):
        return str(value)
    if getattr(value, "shape", ()) or isinstance(value, list):
        raise ValueError("put your own in the bars' column volatility, and set this to 'given'")
    fixed = _number(value)
    if not 0 < fixed < math.inf:
        raise ValueError("must be 'ewm', 'afml', 'atr', 'given' or a number above 0")
    return fixed


def _implied_timeout(settings: dict[str, Any]) -> str:
    """A label of 0 at every timeout would ignore a threshold, or leave no other class at all."""
    has_no_barrier = _number(settings.get("profit")) == _number(settings.get("stop")) == 0
    return "sign" if has_no_barrier or _number(settings.get("threshold")) > 0 else "zero"


_as_written = PlainSerializer(
    lambda value: format_duration(value) if isinstance(value, timedelta) else value,
    when_used="json",
)
Duration = Annotated[timedelta, PlainValidator(_duration), _as_written]
Horizon = Annotated[int | timedelta, PlainValidator(parse_horizon), _as_written]
Volatility = Annotated[
    Literal["ewm", "afml", "atr", "given"] | float, PlainValidator(_volatility), _as_written
]


class Config(Settings):
    """The labelling rules. The same names serve as keywords, TOML keys and flags."""

    name: str = Field(
        default="default",
        pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$",
        description="names these settings in topics and label ids",
    )
    profit: float = Field(default=2, ge=0, description="profit barrier in volatilities; 0 is off")
    stop: float = Field(default=2, ge=0, description="stop barrier in volatilities; 0 is off")
    horizon: Horizon = Field(
        default=10, description="bars after entry, or a duration such as 2h or 7D; 0 is off"
    )
    deadline: Literal["strict", "next_bar"] = Field(
        default="strict", description="whether the first bar after a deadline can still touch"
    )
    volatility: Volatility = Field(default="ewm", description="ewm, afml, atr, given or a number")
    span: float | None = Field(
        default=20, ge=1, le=MAX_SPAN, description="EWM span, or the ATR's window"
    )
    halflife: float | None = Field(
        default=None, ge=0.1, le=MAX_SPAN, description="EWM half-life in bars, instead of span"
    )
    min_periods: int | None = Field(
        default=None,
        ge=2,
        le=MAX_HORIZON_BARS,
        description="returns seen before ewm or afml opens a window; the span if not given",
    )
    min_volatility: float = Field(default=1e-9, ge=0, description="no window opens at or below it")
    returns: Literal["simple", "log", "difference"] = Field(
        default="simple", description="how a move is measured; difference allows prices below 0"
    )
    entry: Literal["close", "next_open"] = Field(
        default="close", description="the price at which a window enters"
    )
    trail: bool = Field(default=False, description="the stop follows the best price")
    touch: Literal["high_low", "close"] = Field(
        default="high_low", description="which prices can touch a barrier"
    )
    tie: Literal["stop", "profit", "path"] = Field(
        default="stop", description="who wins when one bar reaches both barriers"
    )
    timeout: Literal["zero", "sign"] = Field(
        default="zero", description="the label at the vertical barrier"
    )
    threshold: float = Field(
        default=0, ge=0, description="a timeout is labelled by its sign only beyond this return"
    )
    events: Literal["every_bar", "cusum", "signal"] = Field(
        default="every_bar", description="which bars open a window"
    )
    cusum: float = Field(default=2, gt=0, description="the CUSUM threshold in volatilities")
    late_signal: Literal["refuse", "next"] = Field(
        default="refuse", description="what becomes of a signal whose bar is no longer the latest"
    )
    cost: float = Field(
        default=0, ge=0, description="round-trip cost as a return, for net and meta"
    )
    weights: bool = Field(default=False, description="add uniqueness and attribution")
    excursions: bool = Field(default=False, description="add mae and mfe")
    indicators: tuple[str, ...] = Field(
        default=(), description="features to compute: standard, or such as ret:5,rsi:14"
    )
    session: str | None = Field(
        default=None, description="a calendar such as XNYS, or '09:30-16:00 America/New_York'"
    )
    overnight: Literal["exit", "hold"] = Field(
        default="exit", description="whether windows end at the session's close"
    )
    stamped: Literal["open", "close"] = Field(
        default="open", description="which end of its interval a bar's stamp is"
    )
    interval: Duration | None = Field(
        default=None, description="bars are due this often, and a missing one is a hole"
    )
    every: Duration | None = Field(
        default=None, description="label periods this long, and find their touches on the bars"
    )
    max_idle: Duration | None = Field(
        default=None, description="after a longer pause a symbol is censored and starts afresh"
    )
    misprint: float = Field(
        default=5,
        ge=0,
        description="a bar more than this factor from the closes on both sides is a hole; 0 is off",
    )

    @classmethod
    def _explain(cls, fault: Any) -> str:
        name = next(iter(fault["loc"]), None)
        if name in _NOT_SETTINGS:
            return f"unknown setting {name!r}: {_NOT_SETTINGS[name]}"
        return super()._explain(fault)

    @field_validator("indicators", mode="before")
    @classmethod
    def _read_indicators(cls, given: Any) -> tuple[str, ...]:
        return parse_indicators(given)

    @field_validator("session")
    @classmethod
    def _check_session(cls, session: str | None) -> str | None:
        return None if session is None else check_session(session)

    @model_validator(mode="before")
    @classmethod
    def _apply_implied(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("halflife") is not None:
            given = {"span": None, **given}
        if isinstance(given, dict):
            given = {"timeout": _implied_timeout(given), **given}
        return given

    @model_validator(mode="after")
    def _refuse_impossible(self) -> Self:
        if not (self.profit or self.stop or self.horizon or self.exits_at_close):
            raise ValueError("profit, stop and horizon are all 0, so no window could ever end")
        if (self.span is None) == (self.halflife is None):
            raise ValueError("give either span or halflife")
        if self.volatility == "atr" and (self.span is None or self.span % 1):
            raise ValueError("span: the ATR needs a whole number of bars, and takes no halflife")
        if self.volatility in ("ewm", "afml") and self.span == 1:
            raise ValueError("span: must be above 1, since one return has no deviation")
        if isinstance(self.volatility, float) and self.volatility <= self.min_volatility:
            raise ValueError("volatility: at or below min_volatility no window could ever open")
        if self.threshold and self.timeout != "sign":
            raise ValueError("threshold: applies only with timeout = 'sign'")
        if 0 < self.misprint <= 1:
            raise ValueError("misprint: must be a factor above 1, such as 1.2 for 20%, or 0")
        if self._costs_everything:
            raise ValueError(
                f"cost: must be a fraction of the price, below 1: {self.cost:g} basis points are "
                f'{self.cost / 1e4:g}. Only with returns = "difference" is it a price'
            )
        if self.trail and not self.stop:
            raise ValueError("trail: needs a stop above 0")
        if self.every and self.interval and self.every < self.interval:
            raise ValueError("every: must be at least the interval of the bars")
        self._question_widths()
        return self

    def _question_widths(self) -> None:
        # Only a warning, since stored states have such settings and must still open.
        if not self.estimates_volatility or _are_widths_derived.get():
            return
        for name, width in (("profit", self.profit), ("stop", self.stop)):
            if 0 < width <= NARROWEST_WIDTH:
                advice = "a fraction of the price, set volatility = 1"
            elif width >= WIDEST_WIDTH:
                advice = f"a price, give the bar or signal a {name}_price"
            else:
                continue
            logging.getLogger("streamlabel").warning(
                "%s = %g counts volatilities. If it is meant as %s", name, width, advice
            )

    @property
    def _costs_everything(self) -> bool:
        """Earlier releases took such a cost, so only stored rules can have one."""
        return self.cost >= 1 and self.returns != "difference"

    @property
    def summary(self) -> str:
        """JSON of the settings that are not the defaults."""
        return self.model_dump_json(exclude_defaults=True)

    @property
    def exits_at_close(self) -> bool:
        return self.session is not None and self.overnight == "exit"

    @property
    def has_deadlines(self) -> bool:
        """Whether a stamp, rather than a count of bars, can end its windows."""
        return isinstance(self.horizon, timedelta) or self.exits_at_close

    @property
    def takes_signals(self) -> bool:
        return self.events == "signal"

    @property
    def estimates_volatility(self) -> bool:
        return self.volatility in ("ewm", "afml", "atr")

    @property
    def takes_volatility(self) -> bool:
        return self.volatility == "given"

    @property
    def indicator_names(self) -> list[str]:
        """The features that `indicators` come back as."""
        return [Indicator.parse(text).feature for text in self.indicators]

    @property
    def alpha(self) -> float:
        """The EWM's weight on the newest return, by pandas' own arithmetic."""
        if self.span is not None:
            return 1 / (1 + (self.span - 1) / 2)
        assert self.halflife is not None
        return 1 / (1 + (1 / (1 - math.exp(math.log(0.5) / self.halflife)) - 1))

    @property
    def warmup(self) -> int:
        """`min_periods` with its default filled in. A half-life counts as its equivalent span."""
        return self.min_periods or max(2, math.ceil(self.span or 2 / self.alpha - 1))

    @classmethod
    def layered(cls, *layers: dict[str, Any]) -> Self:
        """Settings from several sources, of which a later one wins."""
        merged: dict[str, Any] = {}
        for layer in layers:
            if layer.get("span") is not None or layer.get("halflife") is not None:
                merged.pop("span", None)
                merged.pop("halflife", None)
            merged.update(layer)
        return cls(**merged)

    @classmethod
    def from_stored(cls, settings: dict[str, Any]) -> Self:
        """The rules that these settings meant in the release that stored them."""
        if "deadline" not in settings:  # format 1
            settings = dict(settings)
            if isinstance(settings.get("horizon"), str):
                settings["deadline"] = "next_bar"
            if settings.get("profit") == settings.get("stop") == 0:
                settings["timeout"] = "sign"
        cost = _number(settings.get("cost"))
        if cost >= 1:
            return cls.layered(settings, {"cost": 0}).model_copy(update={"cost": cost})
        return cls(**settings)

    def replace(self, **settings: Any) -> Self:
        """A copy with these settings changed."""
        own = self.model_dump(exclude_defaults=True)
        own["timeout"] = self.timeout
        if self.timeout == _implied_timeout(own):
            del own["timeout"]
        keeps_widths = settings.keys().isdisjoint({"profit", "stop", "volatility"})
        with derived_widths() if keeps_widths else nullcontext():
            if self._costs_everything and "cost" not in settings:
                free = self.layered(own, settings, {"cost": 0})
                return free.model_copy(update={"cost": self.cost})
            return self.layered(own, settings)

    def differences(self, other: "Config") -> dict[str, tuple[Any, Any]]:
        """Each setting that differs, with its value here and in `other`.

        A stored cost that is now refused is no difference, or its state could never carry on.
        """
        ours, theirs = self.model_dump(mode="json"), other.model_dump(mode="json")
        if self._costs_everything:
            del ours["cost"]
        return {key: (ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]}


class Rules(TypedDict, total=False):
    """The settings of a `Config` as keywords, so that an editor can complete them."""

    name: str
    profit: float
    stop: float
    horizon: int | str | timedelta
    volatility: Literal["ewm", "afml", "atr", "given"] | float
    span: float | None
    halflife: float | None
    min_periods: int | None
    min_volatility: float
    returns: Literal["simple", "log", "difference"]
    touch: Literal["high_low", "close"]
    tie: Literal["stop", "profit", "path"]
    timeout: Literal["zero", "sign"]
    threshold: float
    events: Literal["every_bar", "cusum", "signal"]
    cusum: float
    cost: float
    weights: bool
    excursions: bool
    indicators: str | Sequence[str]
    deadline: Literal["strict", "next_bar"]
    entry: Literal["close", "next_open"]
    trail: bool
    late_signal: Literal["refuse", "next"]
    session: str | None
    overnight: Literal["exit", "hold"]
    stamped: Literal["open", "close"]
    interval: str | timedelta | None
    every: str | timedelta | None
    max_idle: str | timedelta | None
    misprint: float


_DEFAULTS = Config()


def resolve(config: Config | None, settings: Mapping[str, Any]) -> Config:
    """The rules for a call that takes a `Config`, keywords, or both. Keywords win."""
    if config is None:
        return Config(**settings) if settings else _DEFAULTS
    if not isinstance(config, Config):
        raise ConfigError(f"config must be a streamlabel.Config, not {type(config).__name__}")
    return config.replace(**settings) if settings else config
