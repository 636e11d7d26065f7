"""Skill or luck: the one rule and wording for a result that has a standard error."""

import math
from typing import Literal, get_args

Verdict = Literal["skill", "could be luck", "worse than luck", "too little evidence"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)

#: A result within this many standard errors of 0 could be luck.
LUCK = 2


def judge(result: float, error: float = 1.0) -> Verdict:
    """The verdict on a result, or on a t-value alone. NaN means that it cannot be told yet."""
    if math.isnan(result) or math.isnan(error):
        return "too little evidence"
    if abs(result) <= LUCK * error:
        return "could be luck"
    return "skill" if result > 0 else "worse than luck"
