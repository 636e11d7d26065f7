"""What `backtest` gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from streamlabel.engine.columns import Column
from streamlabel.errors import ConfigError
from streamlabel.portfolio.statistics import deflated_ratio, sharpe_ratio, variance_ratio
from streamlabel.verdicts import judge

MAX_TRIALS = 10**12
#: Newey and West's weights fall in a line, so the lags must reach well past those that matter.
_REACH = 8


@dataclass(frozen=True, eq=False, repr=False)
class Backtest:
    """A portfolio's history. For several paths, a Series is a frame and a number is a Series."""

    #: The simple return at each stamp, after costs.
    returns: Any
    #: The gross position after each stamp, as a share of the equity.
    exposure: Any
    #: How many stamps there were in a year. It is 1 if the bars have no dates.
    periods_per_year: float
    #: How many stamps a symbol's bar spans on average. It is 1 if all keep one clock.
    stamps_per_bar: float

    @property
    def equity(self) -> Any:
        """What 1 has grown to at each stamp."""
        return (1 + self.returns).cumprod()

    @property
    def drawdowns(self) -> Any:
        """The share of its peak that the equity has lost, at each stamp."""
        equity = self.equity
        return 1 - equity / equity.cummax().clip(lower=1)

    @property
    def drawdown(self) -> Any:
        """The greatest of `drawdowns`: 0.2 for a fall of 20%."""
        return self.drawdowns.max()

    @property
    def sharpe(self) -> Any:
        """The Sharpe ratio for a year, with no interest taken off."""
        return self._by_path(
            lambda own: sharpe_ratio(own) * math.sqrt(self.periods_per_year / self._overlap(own))
        )

    @property
    def t_value(self) -> Any:
        """The mean return over its standard error, which allows for returns that run in streaks."""

        def measure(own: Column) -> float:
            width = round(math.sqrt(len(own) * self.stamps_per_bar))
            ratio = max(variance_ratio(own, width), self._overlap(own))
            return sharpe_ratio(own) * math.sqrt(len(own) / ratio)

        return self._by_path(measure)

    @property
    def verdict(self) -> Any:
        """In words, whether `t_value` is beyond 2 either way."""
        t_value = self.t_value
        return t_value.map(judge) if isinstance(t_value, pd.Series) else judge(t_value)

    def deflated(self, trials: int | Sequence[float]) -> Any:
        """The deflated Sharpe ratio: the confidence, from 0 to 1, that this beats the best of luck.

        Args:
            trials: how many strategies you tried, this one included, or the `sharpe` of each.
        """
        count, spread = _read_trials(trials)
        if spread is not None:
            spread /= math.sqrt(self.periods_per_year)
        return self._by_path(lambda own: deflated_ratio(own, count, spread, self._overlap(own)))

    def _overlap(self, returns: Column) -> float:
        """Where symbols close at different times, one move of the market shows at many stamps."""
        width = 1 + round(_REACH * (self.stamps_per_bar - 1))
        return variance_ratio(returns, min(width, len(returns)))

    def _by_path(self, measure: Callable[[Column], float]) -> Any:
        if isinstance(self.returns, pd.Series):
            return measure(self.returns.to_numpy())
        return self.returns.apply(lambda path: measure(path.to_numpy()))

    def __repr__(self) -> str:
        figures = (self.equity.iloc[-1] - 1, self.sharpe, self.drawdown, self.t_value)
        total, sharpe, drawdown, t_value = (pd.Series(figure).median() for figure in figures)
        paths = f", median of {self.returns.shape[1]} paths" if self.returns.ndim > 1 else ""
        return (
            f"{judge(t_value)}: t-value {t_value:.2f}, Sharpe {sharpe:.2f}, return {total:+.1%}, "
            f"drawdown {drawdown:.1%} ({len(self.returns):,} stamps{paths})"
        )


def _read_trials(trials: Any) -> tuple[int, float | None]:
    """Their number and, if they are given as Sharpe ratios, the deviation of those."""
    if isinstance(trials, Integral) and 1 <= int(trials) <= MAX_TRIALS:
        return int(trials), None
    try:
        ratios = np.asarray(trials, np.float64)
    except (TypeError, ValueError, OverflowError):
        ratios = np.empty(0)
    if ratios.ndim != 1 or len(ratios) < 2 or not np.isfinite(ratios).all():
        raise ConfigError(
            "trials: must be a whole number from 1 to 10**12, or the Sharpe ratios of two or more "
            f"trials with none missing, not {trials!r:.40}"
        )
    return len(ratios), float(ratios.std(ddof=1))
