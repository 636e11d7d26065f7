"""vectorbt's labels and portfolio, on whichever engine and memory order is the fastest."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import vectorbt as vbt
from vectorbt.generic.nb import ewm_std_1d_nb, ewm_std_nb
from vectorbt.labels.nb import breakout_labels_nb
from vectorbt_rust.generic import ewm_std_rs
from vectorbt_rust.labels import breakout_labels_rs

from benchmarks.inputs import Array, Market
from benchmarks.sides.job import SPAN, Job, bet_sizes, fastest, windows

_BREAKOUT = {"numba": breakout_labels_nb, "rust": breakout_labels_rs}


def _numba_deviation(returns: Array, *terms: Any) -> Any:
    if returns.shape[1] == 1:  # spares a copy
        return ewm_std_1d_nb(returns[:, 0], *terms)[:, None]
    return ewm_std_nb(returns, *terms)


_DEVIATION: dict[str, Callable[..., Any]] = {"numba": _numba_deviation, "rust": ewm_std_rs}


def _widths(close: Array, width: float, engine: str) -> Any:
    returns = np.empty_like(close)  # NumPy in place beats vectorbt's own pct_change
    returns[0] = np.nan
    np.divide(close[1:], close[:-1], out=returns[1:])
    returns -= 1
    widths = _DEVIATION[engine](returns, SPAN, SPAN, True, 1)
    widths *= width
    return widths


def _job(market: Market, run: Callable[[], Any], horizon: int, width: float, note: str) -> Job:
    def answer(result: tuple[Any, Array]) -> dict[str, Array]:
        labels, widths = result
        return windows(market, horizon, widths.T / width, label=np.asarray(labels).T)

    return Job(run, answer, note=note)


def kernels(market: Market, horizon: int = 10, width: float = 2) -> Job:
    """Arrays in and out."""

    def build(market: Market, way: tuple[str, str, Any]) -> Job:
        deviation, breakout, order = way
        close = np.array(market.close.T, order=order)

        def run() -> tuple[Array, Array]:
            widths = _widths(close, width, deviation)
            return _BREAKOUT[breakout](close, horizon, widths, widths, 1, True), widths

        return _job(market, run, horizon, width, f"{breakout} kernel")

    orders = "C" if len(market.close) == 1 else "CF"
    return fastest(market, list(product(_DEVIATION, _BREAKOUT, orders)), build)


def bolb(market: Market, horizon: int = 10, width: float = 2) -> Job:
    """A frame in and out."""

    def build(market: Market, way: tuple[str, str]) -> Job:
        deviation, engine = way
        close = market.frame()

        def run() -> tuple[Any, Array]:
            widths = _widths(close.to_numpy(), width, deviation)
            found = vbt.BOLB.run(close, horizon, widths, widths, engine=engine, hide_params=hidden)
            return found.labels, widths

        return _job(market, run, horizon, width, "`BOLB.run`")

    hidden = ["window", "pos_th", "neg_th"]  # spares it the building of column levels
    return fastest(market, list(product(_DEVIATION, _BREAKOUT)), build)


def sweep(market: Market, profit: list[float], stop: list[float], horizon: list[int]) -> Job:
    """The labels of each setting, from one volatility."""

    def build(market: Market, way: tuple[str, str]) -> Job:
        deviation, breakout = way
        close = np.ascontiguousarray(market.close.T)

        def run() -> list[Array]:
            volatility = _widths(close, 1, deviation)
            widths = {width: volatility * width for width in {*profit, *stop}}
            return [
                _BREAKOUT[breakout](close, bars, widths[up], widths[down], 1, True)
                for up, down, bars in product(profit, stop, horizon)
            ]

        def answer(found: list[Array]) -> dict[str, Array]:
            complete = np.array(found)[:, SPAN : -max(horizon), 0]
            counts = {"profits": (complete > 0).sum(axis=1), "stops": (complete < 0).sum(axis=1)}
            return {"at": np.arange(len(found)), **counts}

        return Job(run, answer, note=f"{breakout} kernel")

    return fastest(market, list(product(["numba"], _BREAKOUT)), build)


def _target_weights(market: Market, horizon: int) -> pd.DataFrame:
    """The mean of each symbol's open bets, scaled to a gross of at most 1."""
    sizes = pd.DataFrame(np.where(np.isnan(market.close), np.nan, bet_sizes(market)).T)
    sizes.iloc[-horizon:] = np.nan
    weights = sizes.rolling(horizon, min_periods=1).mean().fillna(0)
    return weights.div(weights.abs().sum(axis=1).clip(lower=1), axis=0)


def backtest(market: Market, horizon: int = 10) -> Job:
    """From weights that are worked out beforehand to the portfolio's returns."""

    def build(market: Market, engine: str) -> Job:
        close = market.frame()
        weights = _target_weights(market, horizon).to_numpy()
        # One symbol has no cash to share, and is quicker without.
        sharing = {"group_by": True, "cash_sharing": True, "call_seq": "auto"}
        options = sharing if len(market.close) > 1 else {}

        def run() -> Any:
            return vbt.Portfolio.from_orders(
                close, weights, "targetpercent", init_cash=1e9, engine=engine, **options
            ).returns()

        def answer(returns: Any) -> dict[str, Array]:
            return {"at": np.arange(len(returns)), "returns": np.ravel(returns)}

        return Job(run, answer, note=f"`from_orders` on {engine}")

    return fastest(market, ["numba", "rust"], build)
