"""Seeded and real prices. Every side loads the same file and lays it out as it likes best."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]
MINUTE = 60 * 10**9
_FIRST_STAMP = pd.Timestamp("2000-01-03").value


@dataclass(frozen=True)
class Market:
    """Symbols that share their stamps. Each of `fields` has one row a symbol."""

    time: Array
    fields: dict[str, Array]

    @property
    def close(self) -> Array:
        return self.fields["close" if "close" in self.fields else "bid_close"]

    @property
    def symbols(self) -> list[str]:
        return [f"S{number:05}" for number in range(len(self.close))]

    @property
    def index(self) -> pd.DatetimeIndex:
        return pd.DatetimeIndex(self.time.view("datetime64[ns]"), name="time", copy=False)

    def frame(self) -> pd.DataFrame:
        """One symbol's bars, or several symbols' closes side by side."""
        if len(self.close) == 1:
            columns = {name: rows[0] for name, rows in self.fields.items()}
            return pd.DataFrame(columns, self.index, copy=False)
        return pd.DataFrame(self.close.T, self.index, self.symbols, copy=False)

    def long_frame(self) -> pd.DataFrame:
        """One row a bar in time order, so that the symbols are interleaved."""
        return pd.DataFrame(
            {
                "symbol": np.tile(np.array(self.symbols, object), len(self.time)),
                "time": self.index.repeat(len(self.close)),
                **{name: rows.T.ravel() for name, rows in self.fields.items()},
            }
        )

    def as_quotes(self, spread: float = 2e-4) -> Self:
        """With bids and asks around these prices, in their place."""
        sides = {"bid": 1 - spread / 2, "ask": 1 + spread / 2}
        fields = {
            f"{side}_{name}": self.fields[name] * factor
            for side, factor in sides.items()
            for name in ("open", "high", "low", "close")
        }
        return replace(self, fields=fields)

    def labels(self) -> pd.DataFrame:
        """The windows of `spans`."""
        bars = self.fields["bars"][0]
        end = (self.time + bars * MINUTE).view("datetime64[ns]")
        return pd.DataFrame({"start": self.index, "end": end, "bars": bars})

    def part(self, bars: slice = slice(None), symbols: slice = slice(None)) -> Self:
        fields = {name: rows[symbols, bars] for name, rows in self.fields.items()}
        return replace(self, time=self.time[bars], fields=fields)

    def save(self, path: Path) -> None:
        np.savez(path, time=self.time, **self.fields)  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: str) -> Self:
        with np.load(path) as arrays:
            fields = dict(arrays)
        return cls(fields.pop("time"), fields)


def walk(
    symbols: int,
    bars: int,
    *,
    ranges: bool = False,
    fat_tails: bool = False,
    flat_stretches: bool = False,
    uneven: bool = False,
    gaps: bool = False,
    volume: bool = False,
) -> Market:
    """Minute bars of a geometric random walk. `ranges` adds open, high and low.

    With `gaps`, bars often open beyond a barrier.
    """
    random, shape, scale = np.random.default_rng(1), (symbols, bars), 1e-3
    steps = scale * (random.standard_t(2.5, shape) if fat_tails else random.normal(size=shape))
    if flat_stretches:  # a third of the time, in runs of up to 10,000 bars
        lengths = np.exp(random.uniform(0, np.log(10_000), bars // 500 + 10)).astype(int)
        steps *= np.resize(np.repeat(np.arange(len(lengths)) % 3 != 1, lengths), bars)
    close = 100 * np.exp(steps.cumsum(axis=1))
    fields = {"close": close}
    if ranges:
        first = close * np.exp(random.normal(0, scale if gaps else scale / 5, shape) - steps)
        reach = np.exp(np.abs(random.normal(0, scale / 2, (2, *shape))))
        high, low = np.maximum(first, close) * reach[0], np.minimum(first, close) / reach[1]
        fields |= {"open": first, "high": high, "low": low}
    if volume:
        fields["volume"] = random.geometric(0.001, shape).astype(float)
    minutes = random.geometric(0.5, bars).cumsum() if uneven else np.arange(bars)
    return Market(_FIRST_STAMP + minutes * MINUTE, fields)


def in_new_york(bars: int) -> Market:
    """High/low minute bars, in the hours of the New York Stock Exchange."""
    from streamlabel import sessions

    opens, closes = sessions.parts("XNYS").view(np.int64).reshape(-1, 4).T[:2]
    days = np.flatnonzero(opens > _FIRST_STAMP)[: bars // 200 + 1]
    time = np.concatenate([np.arange(opens[day], closes[day], MINUTE) for day in days])
    return replace(walk(1, bars, ranges=True), time=time[:bars])


def spans(count: int, longest: int = 20) -> Market:
    """Minute bars that each begin a window of `bars` more."""
    market = walk(1, count)
    bars = np.random.default_rng(3).integers(1, longest + 1, (1, count))
    return replace(market, fields=market.fields | {"bars": bars})


def trades(count: int, sides: bool = False) -> Market:
    """One symbol's trades, at `close`, worth about 1,000 each."""
    random = np.random.default_rng(2)
    price = np.round(100 * np.exp(random.normal(0, 5e-5, (1, count)).cumsum(axis=1)), 2)
    size = random.geometric(0.1, (1, count)).astype(float)
    time = _FIRST_STAMP + random.integers(1, 200, count).cumsum() * 10**6
    fields = {"close": price, "volume": size}
    if sides:
        fields["side"] = random.choice([1.0, -1.0], (1, count))
    return Market(time, fields)


def real(path: Path, *, ranges: bool = False) -> Market:
    """A CSV of one symbol's bars, with the time in its first column."""
    bars = pd.read_csv(path, index_col=0).rename(columns=str.lower)
    fields = {"close": bars["close"].to_numpy(float)[None]}
    if ranges:  # rounding leaves some closes outside their range, which ml4t-engineer refuses
        prices = bars[["open", "high", "low", "close"]].to_numpy(float).T[:, None]
        fields |= {"open": prices[0], "high": prices.max(axis=0), "low": prices.min(axis=0)}
    time = pd.DatetimeIndex(pd.to_datetime(bars.index, utc=True)).as_unit("ns")
    return Market(time.to_numpy("int64"), fields)


def real_panel(path: Path) -> Market:
    """The closes in a Parquet file of many symbols. A missing day repeats the one before."""
    closes = pd.read_parquet(path).pivot_table("close", "date", "symbol", observed=True).ffill()
    time = pd.DatetimeIndex(closes.index).as_unit("ns")
    return Market(time.to_numpy("int64"), {"close": closes.to_numpy().T})
