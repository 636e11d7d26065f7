"""streamlabel, through its public calls only."""

from typing import Any

import pandas as pd

import streamlabel as sl
from benchmarks.agreement import Answer
from benchmarks.inputs import Market
from benchmarks.sides.job import Job, streaming


def label(market: Market, width: float = 2, long: bool = False, **options: Any) -> Job:
    bars = market.long_frame() if long else market.frame()

    def answer(labels: pd.DataFrame) -> Answer:
        symbols = pd.Index(market.symbols).get_indexer(labels["symbol"].cat.categories).clip(0)
        at = symbols[labels["symbol"].cat.codes] * len(market.time)
        at += market.time.searchsorted(labels["start"].to_numpy("int64"))
        compared = ("label", "bars", "ret", "exit", "uniqueness", "attribution")
        return {"at": at, **{name: labels[name].to_numpy() for name in compared if name in labels}}

    return Job(lambda: sl.label(bars, profit=width, stop=width, **options), answer)


def update(market: Market, horizon: int = 10, width: float = 2, history: int = 0) -> Job:
    """The first `history` bars are taken in beforehand."""
    labeler = sl.Labeler(profit=width, stop=width, horizon=horizon)
    if history:
        labeler.update_many(market.part(slice(history)).frame(), symbol="S", columns=["label"])
    snapshot = labeler.snapshot()
    note = f"{labeler.open_count:,} open, snapshot of {len(snapshot):,} bytes" if history else ""
    return streaming(market.part(slice(history, None)), lambda: sl.Labeler.restore(snapshot), note)


def update_many(market: Market, chunk: int) -> Job:
    bars = market.frame() if len(market.close) == 1 else market.long_frame()
    chunks = [bars.iloc[first : first + chunk] for first in range(0, len(bars), chunk)]

    def run() -> None:
        labeler = sl.Labeler()
        for part in chunks:
            labeler.update_many(part)

    return Job(run)


def dollar_bars(market: Market, size: float) -> Job:
    trades = market.frame().rename(columns={"close": "price"})

    def answer(bars: pd.DataFrame) -> Answer:
        found = {name: bars[name].to_numpy() for name in ("open", "high", "low", "close", "volume")}
        return {"at": market.time.searchsorted(bars["time"].to_numpy("int64")), **found}

    return Job(lambda: sl.build_bars(trades, f"dollar:{size}"), answer)
