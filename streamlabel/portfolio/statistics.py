"""What a series of returns says about skill. Each function takes one path's."""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column

_NORMAL = NormalDist()


def variance_ratio(returns: Column, width: int) -> float:
    """The variance of sums of `width` returns, over what it would be if they were independent.

    This is Newey and West's estimate with `width` - 1 lags. It is at least 1.
    """
    if width < 2 or not (variance := returns.var()):
        return 1.0
    totals = np.cumsum(np.pad(returns - returns.mean(), width))
    sums = totals[width:] - totals[:-width]
    return max(1.0, float(sums @ sums / (width * len(returns) * variance)))


def sharpe_ratio(returns: Column) -> float:
    """For one period. NaN if the returns do not vary."""
    deviation = returns.std(ddof=1) if len(returns) > 1 else 0
    return float(returns.mean() / deviation) if deviation else math.nan


def expected_best(trials: int) -> float:
    """The expected greatest of so many standard normal draws."""
    if trials == 1:
        return 0.0
    near, far = (-_NORMAL.inv_cdf(1 / count) for count in (trials, trials * math.e))
    return (1 - np.euler_gamma) * near + np.euler_gamma * far


def deflated_ratio(returns: Column, trials: int, spread: float | None, ratio: float) -> float:
    """Bailey and López de Prado's deflated Sharpe ratio.

    Args:
        spread: the deviation of the trials' Sharpe ratios for one period, or None for luck's own.
        ratio: the `variance_ratio`. So many returns count as one.
    """
    if math.isnan(sharpe_ratio(returns)):
        return math.nan
    sharpe = returns.mean() / returns.std()
    skew, excess = pd.Series(returns).agg(["skew", "kurt"])
    error = math.sqrt(ratio / (len(returns) - 1))
    hurdle = expected_best(trials) * (error if spread is None else spread * math.sqrt(ratio))
    shape = 1 - skew * sharpe + (excess + 2) / 4 * sharpe**2
    return _NORMAL.cdf((sharpe - hurdle) / (error * math.sqrt(shape))) if shape > 0 else math.nan
