"""ml4t-engineer, on Polars frames: its public call, and the private kernel beneath it."""

from typing import Any

import numpy as np
import polars as pl
from ml4t.engineer.bars.vectorized import DollarBarSamplerVectorized
from ml4t.engineer.config import LabelingConfig
from ml4t.engineer.labeling import triple_barrier_labels
from ml4t.engineer.labeling.numba_ops import _apply_triple_barrier_nb
from ml4t.engineer.labeling.utils import time_horizon_to_bars

from benchmarks.agreement import Answer
from benchmarks.inputs import Market
from benchmarks.sides.job import SPAN, Job, windows

_PRICES = ("open", "high", "low")


def _frame(market: Market) -> pl.DataFrame:
    symbols = len(market.close)
    columns = {name: rows.T.ravel() for name, rows in market.fields.items()}
    bars = pl.DataFrame({"time": market.time.repeat(symbols).view("datetime64[ns]"), **columns})
    if symbols == 1:
        return bars.set_sorted("time")
    return bars.with_columns(symbol=pl.Series(market.symbols * len(market.time)))


def _widths(width: float) -> pl.Expr:
    """It refuses a barrier that is missing or 0, so those bars get one that nothing counts."""
    deviation = pl.col("close").pct_change().ewm_std(span=SPAN, min_samples=SPAN)
    return (deviation * width).fill_null(0).clip(1e-12)


def public(market: Market, horizon: int | str = 10, width: float = 2) -> Job:
    bars, several = _frame(market), len(market.close) > 1
    config = LabelingConfig.triple_barrier(
        upper_barrier="width", lower_barrier="width", max_holding_period=horizon
    )
    names = {f"{name}_col": name for name in _PRICES if name in market.fields}
    names |= {"price_col": "close", "timestamp_col": "time"}
    widths = _widths(width).over("symbol") if several else _widths(width)

    def run() -> Any:
        group = "symbol" if several else None
        return triple_barrier_labels(
            bars.with_columns(width=widths), config, group_col=group, **names
        )

    def answer(labels: pl.DataFrame) -> Answer:
        theirs = {"label": "label", "bars": "label_bars"}
        if "open" in market.fields:  # without one it exits at the barrier, and we at the close
            theirs |= {"ret": "label_return", "exit": "label_price"}
        found = {name: labels[column].to_numpy() for name, column in theirs.items()}
        return windows(market, horizon, labels["width"].to_numpy() / width, **found)

    return Job(run, answer, note="public call")


def kernel(market: Market, horizon: int | str = 10, width: float = 2) -> Job:
    """Arrays in and out, already split by symbol, with no validation."""
    count = len(market.time)
    prices = [market.fields.get(name, market.close) for name in ("close", *_PRICES)]
    symbols = list(zip(*prices, strict=True))
    closes = pl.DataFrame({str(number): row for number, row in enumerate(market.close)})
    deviation = pl.all().pct_change().ewm_std(span=SPAN, min_samples=SPAN)
    starts, sides, trailing = np.arange(count), np.ones(count, np.int32), np.zeros(count)
    in_bars = None if isinstance(horizon, str) else np.full(count, horizon)

    def run() -> list[Any]:
        lengths = time_horizon_to_bars(market.time, horizon) if in_bars is None else in_bars
        found = []
        for bars, column in zip(symbols, closes.select(deviation * width), strict=True):
            widths = column.to_numpy()
            terms = starts, widths, widths, lengths, sides, trailing
            found.append((widths, *_apply_triple_barrier_nb(*bars, *terms)))
        return found

    def answer(parts: list[Any]) -> Answer:
        widths, label, _, price, ret, bars = map(np.concatenate, zip(*parts, strict=True))
        return windows(market, horizon, widths / width, label=label, bars=bars, ret=ret, exit=price)

    return Job(run, answer, note="private kernel")


def dollar_bars(market: Market, size: float) -> Job:
    trades = _frame(market).rename({"time": "timestamp", "close": "price"})
    sampler = DollarBarSamplerVectorized(size)

    def answer(bars: pl.DataFrame) -> Answer:
        found = {name: bars[name].to_numpy() for name in (*_PRICES, "close", "volume")}
        return {"at": bars["tick_count"].to_numpy().astype(np.int64).cumsum() - 1, **found}

    return Job(lambda: sampler.sample(trades), answer, note="public call")
