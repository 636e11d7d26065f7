"""backtesting.py, with a trade of its own for every bar."""

from typing import Any

import numpy as np
import pandas as pd
from backtesting import Backtest, Strategy

from benchmarks.agreement import Answer
from benchmarks.inputs import Market
from benchmarks.sides.job import SPAN, Job

_HORIZON = 10
_WIDTH = 2


def next_open(market: Market, side: int) -> Job:
    bars = market.frame().rename(columns=str.title)
    opens = bars["Open"].to_numpy()
    volatility = bars["Close"].pct_change().ewm(span=SPAN, min_periods=SPAN).std().to_numpy()
    steps = side * _WIDTH * volatility[:-1]
    profits = opens[1:] * (1 + steps)
    stops = opens[1:] * (1 - steps)

    class EveryBar(Strategy):  # type: ignore[misc]
        def init(self) -> None:
            pass

        def next(self) -> None:
            now = len(self.data) - 1
            for trade in self.trades:
                if now - trade.tag == _HORIZON:
                    trade.close()
            if SPAN <= now < len(bars) - _HORIZON - 1:
                order = (self.buy if side > 0 else self.sell)(size=1, tag=now)
                # As arguments they would be refused if they do not stand around the last close.
                order._replace(tp_price=profits[now], sl_price=stops[now])

    def answer(result: Any) -> Answer:
        trades = result["_trades"].sort_values("Tag")
        at = trades["Tag"].to_numpy(np.int64)
        ends = trades["ExitBar"].to_numpy()
        timed_out = ends - at > _HORIZON
        ends = ends - timed_out
        outcome = np.where(timed_out, 0, np.sign(trades["PnL"]))
        found = {
            "at": at,
            "entry": trades["EntryPrice"],
            "exit": np.where(timed_out, market.close[0][ends], trades["ExitPrice"]),
            "bars": ends - at,
            "outcome": outcome,
        }
        took_stop_after_gap = (outcome < 0) & (side * (opens[ends] - profits[at]) >= 0)
        kept = pd.DataFrame(found)[~took_stop_after_gap]
        return {name: kept[name].to_numpy() for name in kept}

    return Job(Backtest(bars, EveryBar, cash=1e12, hedging=True).run, answer)
