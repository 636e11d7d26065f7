"""Which windows a model that came already trained may have seen. They are never scored."""

import math
import pickle
import time
from numbers import Real
from typing import Any

from msgspec import Struct

from streamlabel.errors import ConfigError, InputError, MissingExtraError
from streamlabel.times import SECOND, format_stamp, to_nanoseconds


class TrainingPeriod(Struct, frozen=True):
    #: As the user gave it, and whether as a plain number, such as a count of bars.
    until: int | None = None
    is_number: bool = False
    #: When, by the wall clock, a learner first had this fit. None for a model that came untrained.
    first_seen: int | None = None

    @classmethod
    def of(cls, is_fitted: bool, trained_until: Any = None) -> "TrainingPeriod":
        if trained_until is None:
            now = math.ceil(time.time()) * SECOND
            return cls(first_seen=now if is_fitted else None)
        try:
            return cls(to_nanoseconds(trained_until), isinstance(trained_until, Real))
        except InputError as error:
            raise ConfigError(f"trained_until: {error}") from None

    def end_on_table(self, has_dates: bool) -> float:
        """Windows that start later are scored."""
        if self.until is None:
            return -math.inf if self.first_seen is None else math.inf
        # 2024 would be a moment of 1970, and let every window be scored.
        if self.is_number == has_dates:
            kind = "a date or time, such as '2024-06-30'" if has_dates else "a plain number"
            raise ConfigError(f"trained_until: must be {kind}, as the windows' starts are")
        return self.until

    def end_live(self) -> float:
        return self.end_on_table(has_dates=True) if self.first_seen is None else self.first_seen

    def reason(self) -> str:
        """Why some labels are not scored."""
        if self.until is not None:
            until = self.until if self.is_number else format_stamp(self.until)
            return f"the model was trained until {until}, and only later windows are scored"
        return (
            "the model may have been fitted on them, so give trained_until; without it no table is "
            f"scored, and live only the windows after {format_stamp(self.first_seen or 0)}, "
            "when this fit was first seen"
        )


def is_same_fit(saved: Any, model: Any) -> bool:
    """Whether a model holds all that one from a checkpoint holds."""
    try:
        import joblib
    except ImportError:
        raise MissingExtraError("resuming a fitted model", "learn") from None
    # Pickling may itself change what a model holds, so both go through it.
    return bool(joblib.hash(saved) == joblib.hash(pickle.loads(pickle.dumps(model))))
