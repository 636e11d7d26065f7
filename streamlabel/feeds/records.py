"""What a feed hands out."""

from dataclasses import dataclass
from typing import NamedTuple


class Bar(NamedTuple):
    """A finished bar. `labeler.update(**bar._asdict())` takes one, `pd.DataFrame(bars)` a list.

    What its source did not give, as in a history of closes only, is None.
    """

    symbol: str
    time: int
    open: float | None
    high: float | None
    low: float | None
    close: float
    volume: float | None
    seq: int
    split: float
    dividend: float


@dataclass
class Counts:
    """What a feed has met so far."""

    bars: int = 0
    #: Jumps in `seq`: bars that could not be had, or an action that could not be applied.
    holes: int = 0
    #: Changes to bars that had already gone out.
    late_corrections: int = 0
    #: Corporate actions that the vendor listed only after their bar had gone out.
    late_actions: int = 0
    reconnects: int = 0
