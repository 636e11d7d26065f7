"""The kinds of bar that are built from trades. Light enough to import for `--help`."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

from streamlabel.errors import ConfigError
from streamlabel.times import DAY, WEEK, duration_nanoseconds, parse_duration

#: What a bar adds up.
MEASURES = ("time", "tick", "volume", "dollar")
BAR_KINDS = (*MEASURES, "tick_imbalance", "volume_imbalance", "dollar_imbalance")
#: What a built bar has beside the fields of any bar.
TRADE_STATISTICS = ("buy_volume", "trades", "vwap")


class BarSpec(NamedTuple):
    """When a bar of trades is finished."""

    kind: str
    #: Nanoseconds, trades, units or money, by `measure`.
    size: float

    @property
    def measure(self) -> str:
        return self.kind.removesuffix("_imbalance")

    @property
    def is_imbalance(self) -> bool:
        """Whether sales count against buys."""
        return self.kind != self.measure

    @property
    def needs_sizes(self) -> bool:
        return self.measure in ("volume", "dollar")

    @property
    def origin(self) -> int:
        """When a time bar's intervals count from: 1970 or, for whole weeks, its first Monday."""
        return 4 * DAY if self.kind == "time" and self.size % WEEK == 0 else 0

    def interval_start(self, time: int) -> int:
        return time - (time - self.origin) % int(self.size)

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, amount = str(text).partition(":")
        try:
            size = duration_nanoseconds(parse_duration(amount)) if kind == "time" else float(amount)
        except ValueError:
            size = 0
        spec = cls(kind, size)
        splits_a_trade = spec.measure == "tick" and size % 1
        if kind not in BAR_KINDS or not 0 < size < math.inf or splits_a_trade:
            raise ConfigError(
                f"{text!r:.40} is no kind of bar: write time:1min, tick:500, volume:1000, "
                "dollar:1e6, or one of the last three as in tick_imbalance:50, with a size above 0"
            )
        return spec


def check_trade_features(names: Iterable[str]) -> None:
    """Raises ConfigError unless built bars have these."""
    for name in names:
        if name not in TRADE_STATISTICS:
            raise ConfigError(
                f"bars that are built from trades have no feature {name!r:.40}, "
                f"only {', '.join(TRADE_STATISTICS)}"
            )
