"""When a step in raw stock prices is too like a split to be labelled. Files and feeds share it."""

from typing import Any

import numpy as np

from streamlabel.times import HOUR

#: Bars so far apart belong to different sessions.
NIGHT = 4 * HOUR
#: An overnight move by this factor, up or down, may be a split: five for four is 1.25.
POSSIBLE_SPLIT = 1.15
#: One by this factor is too like a split to be labelled as a price move.
LIKELY_SPLIT = 1.8


def moved_overnight(factor: float, pause: Any, before: Any, opening: Any, close: Any) -> Any:
    """Whether a bar, or each of an array, begins `factor` or more away from the close `before`.

    `pause` is the time since that close's bar. With no open, a bar begins at its close.
    """
    first = np.where(np.isnan(opening), close, opening)
    is_far = (first >= before * factor) | (before >= first * factor)
    return is_far & (pause >= NIGHT) & (first > 0) & (before > 0)
