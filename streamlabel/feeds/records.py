"""What a feed hands out, and what it counts."""

from dataclasses import dataclass
from typing import NamedTuple

from streamlabel.schema import Bar


class Update(NamedTuple):
    """Bars that became ready together, and after them the clock of each silent symbol."""

    bars: list[Bar]
    #: No bar of the symbol that is stamped at or before this time is still to come.
    clocks: dict[str, int]


@dataclass
class Counts:
    """What a feed has met so far."""

    bars: int = 0
    #: Runs of bars that could not be had, and actions that could not be applied.
    holes: int = 0
    #: Changes to bars that had already gone out.
    late_corrections: int = 0
    #: Corporate actions that the vendor listed only after their bar had gone out.
    late_actions: int = 0
    reconnects: int = 0
