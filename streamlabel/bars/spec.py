"""The kinds of bar that are built from trades. Light enough to import for `--help`."""

import math
from typing import NamedTuple, Self

from streamlabel.errors import ConfigError
from streamlabel.times import duration_nanoseconds, parse_duration

BAR_KINDS = ("time", "tick", "volume", "dollar")


class BarSpec(NamedTuple):
    """When a bar of trades is finished."""

    kind: str
    #: Nanoseconds, trades, units or money, by `kind`.
    size: float

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, _, amount = str(text).partition(":")
        try:
            size = duration_nanoseconds(parse_duration(amount)) if kind == "time" else float(amount)
        except ValueError:
            size = 0
        if kind not in BAR_KINDS or not 0 < size < math.inf or (kind == "tick" and size % 1):
            raise ConfigError(
                f"{text!r:.40} is no kind of bar: write time:1min, tick:500, volume:1000 or "
                "dollar:1e6, with a size above 0"
            )
        return cls(kind, size)
