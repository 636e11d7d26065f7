"""What a feed counts."""

from dataclasses import dataclass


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
