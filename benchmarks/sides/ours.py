"""streamlabel, through its public calls only."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import streamlabel as sl
from benchmarks.agreement import Answer
from benchmarks.inputs import Array, Market
from benchmarks.sides.job import Job, bet_sizes, fold_rows, streaming


def label(
    market: Market,
    width: float = 2,
    long: bool = False,
    side: int = 1,
    quotes: bool = False,
    **options: Any,
) -> Job:
    market = market.as_quotes() if quotes else market
    bars = market.long_frame() if long else market.frame()
    if side < 0:
        bars["side"] = -1.0

    def answer(labels: pd.DataFrame) -> Answer:
        symbols = pd.Index(market.symbols).get_indexer(labels["symbol"].cat.categories).clip(0)
        at = symbols[labels["symbol"].cat.codes] * len(market.time)
        at += market.time.searchsorted(labels["start"].to_numpy("int64"))
        found = {"at": at, **_numbers(labels)}
        if "outcome" in labels:
            found["outcome"] = np.array([1, -1, 0])[labels["outcome"].cat.codes]
        return found

    return Job(lambda: sl.label(bars, profit=width, stop=width, **options), answer)


def next_open(market: Market, side: int) -> Job:
    job = label(market, side=side, entry="next_open")

    def answer(labels: pd.DataFrame) -> Answer:
        found = job.answer(labels)
        ends = found["at"] + found["bars"]
        worst = market.fields["low" if side > 0 else "high"][0][ends]
        reaches_stop = side * (worst - found["lower" if side > 0 else "upper"]) <= 0
        kept = ~(reaches_stop & (found["outcome"] > 0)) & (found["at"] < len(market.time) - 11)
        return {name: values[kept] for name, values in found.items()}

    return Job(job.run, answer)


def update(
    market: Market, width: float = 2, history: int = 0, quotes: bool = False, **rules: Any
) -> Job:
    """The first `history` bars are taken in beforehand."""
    market = market.as_quotes() if quotes else market
    labeler = sl.Labeler(profit=width, stop=width, **rules)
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


def panel(market: Market, call: str = "label") -> Job:
    bars = market.long_frame()
    return Job(lambda: sl.label(bars) if call == "label" else sl.Labeler().update_many(bars))


def dated(market: Market, dates: str | None = None) -> Job:
    """With `dates`, the times are text of that dtype, as `read_csv` gives them."""
    bars = market.frame().reset_index(names="time")
    if dates:
        bars["time"] = bars["time"].dt.tz_localize(None).astype(str).astype(dates)
    return Job(lambda: sl.label(bars))


def hedged(market: Market, **hedge: Any) -> Job:
    """With any of `hedge`'s arguments, the labels are of the hedged bars."""
    bars = market.long_frame()
    return Job(lambda: sl.label(sl.hedge(bars, **hedge) if hedge else bars))


def days(market: Market, call: str) -> Job:
    """A bar of each symbol at a time. `update` takes them from the same frames, or as `values`."""
    bars = market.long_frame()[["symbol", "time", "close", "open", "high", "low"]]
    frames = [day for _, day in bars.groupby("time")]
    values = list(bars.astype({"time": "int64"}).itertuples(index=False, name=None))

    def run() -> None:
        labeler = sl.Labeler()
        if call == "values":
            for bar in values:
                labeler.update(*bar)
        elif call == "update":
            for frame in frames:
                for bar in frame.itertuples(index=False, name=None):
                    labeler.update(*bar)
        else:
            for frame in frames:
                labeler.update_many(frame)

    return Job(run)


def signalled(market: Market, signals: int = 0, early: str = "0s") -> Job:
    """With so many `signals`, stamped so much before their bars."""
    bars = market.frame()
    random = np.random.default_rng(4)
    times = bars.index[np.sort(random.choice(len(bars), signals, replace=False))]
    sides = pd.Series(random.choice([1, -1], signals), times - pd.Timedelta(early))
    return Job(lambda: sl.label(bars, signals=sides if signals else None, threads=1))


def jumping(market: Market, factor: float = 1) -> Job:
    """Halfway, prices rise by this factor for good."""
    bars = market.frame().copy()
    bars.iloc[len(bars) // 2 :] *= factor
    return Job(lambda: sl.label(bars, threads=1))


def dollar_bars(market: Market, size: float) -> Job:
    return _built_bars(market, f"dollar:{size}")


def imbalance_bars(market: Market, measure: str, size: int) -> Job:
    return _built_bars(market, f"{measure}_imbalance:{size}")


def _built_bars(market: Market, spec: str) -> Job:
    trades = market.frame().rename(columns={"close": "price"})

    def answer(bars: pd.DataFrame) -> Answer:
        at = market.time.searchsorted(bars["time"].to_numpy("int64"))
        return {"at": at, **_numbers(bars)}

    return Job(lambda: sl.build_bars(trades, spec), answer)


def _numbers(table: pd.DataFrame) -> Answer:
    return {name: table[name].to_numpy() for name in table.select_dtypes("number")}


def _by_row(table: pd.DataFrame) -> Answer:
    return {"at": np.arange(len(table)), **_numbers(table)}


def sweep(market: Market, **options: Any) -> Job:
    bars = market.frame()
    return Job(lambda: sl.sweep(bars, **options), _by_row)


def label_loop(market: Market, profit: list[float], stop: list[float], horizon: list[int]) -> Job:
    bars = market.frame()
    columns = ["outcome", "ret", "bars", "ambiguous"]

    def run() -> list[pd.DataFrame]:
        return [
            sl.label(bars, columns=columns, profit=up, stop=down, horizon=length)
            for up, down, length in product(profit, stop, horizon)
        ]

    def summary(labels: pd.DataFrame) -> dict[str, float]:
        complete = labels[labels["start"] < bars.index[-max(horizon)]]
        counts = {f"{name}s": count for name, count in complete["outcome"].value_counts().items()}
        return counts | {"mean_ret": complete["ret"].mean(), "mean_bars": complete["bars"].mean()}

    return Job(
        run, lambda found: _by_row(pd.DataFrame(map(summary, found))), note="a loop of `label`"
    )


def trends(market: Market, shortest: int, longest: int) -> Job:
    bars = market.frame()
    return Job(lambda: sl.label_trends(bars, (shortest, longest)), _by_row)


def bootstrap(market: Market) -> Job:
    from streamlabel.learn import sequential_bootstrap, uniqueness

    labels = market.labels()

    def answer(draws: Array) -> Answer:
        return {"at": np.arange(len(draws)), "uniqueness": uniqueness(labels)}

    return Job(lambda: sequential_bootstrap(labels), answer)


def folds(market: Market) -> Job:
    from streamlabel.learn import CombinatorialPurgedKFold

    labels = market.labels()

    def run() -> list[Any]:
        return list(CombinatorialPurgedKFold(labels, 6, 2).split(labels))

    return Job(run, lambda found: fold_rows(found, len(labels)))


def backtest(market: Market, horizon: int = 10) -> Job:
    bars = market.frame()
    labels = sl.label(bars, profit=0, stop=0, horizon=horizon, volatility=1)
    symbols = pd.Index(market.symbols).get_indexer(labels["symbol"]).clip(0)
    size = bet_sizes(market)[symbols, market.index.get_indexer(labels["start"])]

    def answer(returns: "pd.Series[float]") -> Answer:
        return {"at": market.index.get_indexer(returns.index), "returns": returns.to_numpy()}

    return Job(lambda: sl.backtest(labels, bars, size).returns, answer)


def deflated(market: Market, sharpes: list[float]) -> Job:
    bars = market.frame()
    held = sl.backtest(sl.label(bars, profit=0, stop=0, horizon=1, volatility=1), bars)
    yearly = np.multiply(sharpes, held.periods_per_year**0.5).tolist()
    return Job(
        lambda: held.deflated(yearly), lambda ratio: {"at": np.zeros(1), "ratio": np.array([ratio])}
    )
