"""What a feed hands out."""

from dataclasses import dataclass
from typing import NamedTuple


class Bar(NamedTuple):
    """A finished bar. `labeler.update(**bar._asdict())` takes one, `pd.DataFrame(bars)` a list."""

    symbol: str
    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float
    seq: int
    split: float
    dividend: float


@dataclass
class Counts:
    """What a feed has met so far."""

    bars: int = 0
    #: Jumps in `seq`: bars that could not be had, or an action that could not be priced.
    holes: int = 0
    #: Changes to bars that had already gone out.
    late_corrections: int = 0
    #: Corporate actions that the vendor listed only after their bar had gone out.
    late_actions: int = 0
    reconnects: int = 0
