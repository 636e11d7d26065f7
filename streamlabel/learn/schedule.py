"""When a model is fitted anew, and on which labels. Tables and live learners both go by this."""

from datetime import timedelta
from typing import Any

import numpy as np
from msgspec import Struct

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError, InputError
from streamlabel.times import duration_nanoseconds, parse_duration

#: A fit gets at most so many labels, unless `lookback` is another count.
MAX_LABELS = 1_000_000


class Schedule(Struct, frozen=True):
    """Fits fall on whole periods since 1970, so they do not depend on where the history begins."""

    period: int
    #: How far back a fit looks, in nanoseconds and in labels.
    span: int | None = None
    count: int = MAX_LABELS

    @classmethod
    def of(cls, refit: Any, lookback: Any) -> "Schedule":
        period = _read_duration("refit", refit)
        if lookback is None:
            return cls(period)
        if not isinstance(lookback, int | np.integer):
            return cls(period, _read_duration("lookback", lookback))
        if lookback < 2:
            raise ConfigError("lookback: must be a duration, or a count of 2 or more labels")
        return cls(period, count=int(lookback))

    def fit_time(self, start: Any) -> Any:
        """That of the fit which is due for a window, or for each of a column of them."""
        return start - start % self.period

    def rows(self, closed_by: Column, time: int) -> slice:
        """The labels of the fit at `time`, among labels in order of when their last bar closed."""
        stop = int(np.searchsorted(closed_by, time, "right"))
        first = max(stop - self.count, 0)
        if self.span is not None and stop and time - self.span >= int(closed_by[0]):
            first = max(first, int(np.searchsorted(closed_by, time - self.span, "right")))
        return slice(first, stop)


def _read_duration(name: str, given: Any) -> int:
    try:
        duration = parse_duration(given) if isinstance(given, str) else given
    except InputError as error:
        raise ConfigError(f"{name}: {error}") from None
    if not isinstance(duration, timedelta) or duration < timedelta(seconds=1):
        raise ConfigError(f"{name}: must be a duration of a second or more, such as '30D'")
    return duration_nanoseconds(duration)
