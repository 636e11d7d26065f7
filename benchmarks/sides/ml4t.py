"""ml4t-engineer, on Polars frames: its public call, and the private kernel beneath it."""

from typing import Any

import numpy as np
import polars as pl
from ml4t.engineer.bars.imbalance import (
    FixedTickImbalanceBarSampler,
    FixedVolumeImbalanceBarSampler,
)
from ml4t.engineer.bars.vectorized import DollarBarSamplerVectorized
from ml4t.engineer.config import LabelingConfig
from ml4t.engineer.labeling import trend_scanning_labels, triple_barrier_labels
from ml4t.engineer.labeling.numba_ops import _apply_triple_barrier_nb
from ml4t.engineer.labeling.utils import time_horizon_to_bars

from benchmarks.agreement import Answer
from benchmarks.inputs import Market
from benchmarks.sides.job import SPAN, Job, fastest, windows

_PRICES = ("open", "high", "low")


def _frame(market: Market) -> pl.DataFrame:
    symbols = len(market.close)
    columns = {name: rows.T.ravel() for name, rows in market.fields.items()}
    time = market.time.repeat(symbols) if symbols > 1 else market.time
    bars = pl.DataFrame({"time": time.view("datetime64[ns]"), **columns})
    if symbols == 1:
        return bars.set_sorted("time")
    return bars.with_columns(symbol=pl.Series(market.symbols * len(market.time)))


def _deviation(close: pl.Expr) -> pl.Expr:
    return close.pct_change().ewm_std(span=SPAN, min_samples=SPAN)


def public(market: Market, horizon: int | str = 10, width: float = 2, weights: bool = False) -> Job:
    bars, several = _frame(market), len(market.close) > 1
    config = LabelingConfig.triple_barrier(
        upper_barrier="width", lower_barrier="width", max_holding_period=horizon
    )
    names = {f"{name}_col": name for name in _PRICES if name in market.fields}
    names |= {"price_col": "close", "timestamp_col": "time"}
    # It refuses a barrier that is missing or 0, so those bars get one too narrow to be compared.
    widths = (_deviation(pl.col("close")) * width).fill_null(0).clip(1e-12)
    if several:
        widths, names["group_col"] = widths.over("symbol"), "symbol"

    def run() -> Any:
        with_widths = bars.with_columns(width=widths)
        return triple_barrier_labels(with_widths, config, calculate_uniqueness=weights, **names)

    def answer(labels: pl.DataFrame) -> Answer:
        theirs = {"label": "label", "bars": "label_bars"}
        if "open" in market.fields:  # without one it exits at the barrier, and we at the close
            theirs |= {"ret": "label_return", "exit": "label_price"}
        found = {name: labels[column].to_numpy() for name, column in theirs.items()}
        return windows(market, horizon, labels["width"].to_numpy() / width, **found)

    return Job(run, answer, note="public call")


def kernel(
    market: Market, horizon: int | str = 10, width: float = 2, side: int = 1, trail: bool = False
) -> Job:
    """Arrays in and out, already sorted by symbol, with no validation."""

    def build(market: Market, wide: bool) -> Job:
        symbols, count = market.close.shape
        prices = [market.fields.get(name, market.close).ravel() for name in ("close", *_PRICES)]
        starts = np.arange(symbols * count)
        sides, no_trail = np.full(len(starts), side, np.int32), np.zeros(len(starts))
        remaining = np.arange(count)[::-1]  # no window may run on into the next symbol
        in_bars = None
        if isinstance(horizon, int):
            in_bars = np.tile(np.minimum(horizon, remaining), symbols)
        if wide:
            closes = pl.DataFrame({str(number): row for number, row in enumerate(market.close)})
            volatility = _deviation(pl.all()) * width
        else:
            closes = pl.DataFrame({"close": prices[0], "symbol": starts // count})
            closes = closes.set_sorted("symbol")
            volatility = _deviation(pl.col("close")).over("symbol") * width

        def run() -> tuple[Any, ...]:
            lengths = time_horizon_to_bars(market.time, horizon) if in_bars is None else in_bars
            widths = closes.select(volatility).to_numpy(order="fortran", writable=True).ravel("F")
            terms = starts, widths, widths, lengths, sides, widths if trail else no_trail
            return widths, *_apply_triple_barrier_nb(*prices, *terms)

        def answer(result: tuple[Any, ...]) -> Answer:
            widths, label, _, price, ret, bars = result
            found = {"label": label, "bars": bars, "ret": ret, "exit": price}
            found = windows(market, horizon, widths / width, **found)
            found["outcome" if trail else "label"] = found.pop("label")
            return found

        return Job(run, answer, note="private kernel")

    return fastest(market, [True, False], build) if len(market.close) > 1 else build(market, True)


def dollar_bars(market: Market, size: float) -> Job:
    trades = _frame(market).rename({"time": "timestamp", "close": "price"})
    sampler = DollarBarSamplerVectorized(size)

    def answer(bars: pl.DataFrame) -> Answer:
        found = {name: bars[name].to_numpy() for name in (*_PRICES, "close", "volume")}
        return {"at": bars["tick_count"].to_numpy().astype(np.int64).cumsum() - 1, **found}

    return Job(lambda: sampler.sample(trades), answer, note="public call")


def imbalance_bars(market: Market, measure: str, size: int) -> Job:
    trades = _frame(market).rename({"time": "timestamp", "close": "price"})
    samplers = {"tick": FixedTickImbalanceBarSampler, "volume": FixedVolumeImbalanceBarSampler}
    sampler = samplers[measure](size)

    def answer(bars: pl.DataFrame) -> Answer:
        names = (*_PRICES, "close", "volume", "buy_volume")
        trades = bars["tick_count"].to_numpy().astype(np.int64)
        found = {name: bars[name].to_numpy() for name in names}
        return {"at": trades.cumsum() - 1, "trades": trades, **found}

    return Job(lambda: sampler.sample(trades), answer, note="public call")


def trends(market: Market, shortest: int, longest: int) -> Job:
    bars = _frame(market)
    columns = {"price_col": "close", "timestamp_col": "time"}

    def answer(found: pl.DataFrame) -> Answer:
        whole = found[: len(found) - longest + 1]  # it also labels windows that are cut short
        names = {"t_value": "t_value", "label": "label", "bars": "optimal_window"}
        compared = {ours: whole[theirs].to_numpy() for ours, theirs in names.items()}
        return {"at": np.arange(len(whole)), **compared}

    return Job(lambda: trend_scanning_labels(bars, shortest, longest, **columns), answer)
