"""Tidy bars, and the same bars as an untidy table with the options that it takes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import streamlabel as sl

PRICES = ["open", "high", "low", "close"]
DAYS = 60


class Case(NamedTuple):
    #: Under our names, with no zeros, repeats or other columns. Its `attrs` confirm any terms.
    tidy: pd.DataFrame
    table: pd.DataFrame
    fields: dict
    features: list
    adjust: bool
    rules: dict

    @property
    def expected(self):
        return sl.label(self.tidy, **self.rules)

    @property
    def options(self):
        return {"fields": self.fields, "features": self.features, "adjust": self.adjust}

    def flags(self):
        flags = [f"--map={field}={column or ''}" for field, column in self.fields.items()]
        flags += [f"--features={name}" for name in self.features]
        flags += [f"--{name}={value}" for name, value in self.rules.items()]
        return flags + ["--no-adjust"] * (not self.adjust)


def untidy_table(seed):
    rng = np.random.default_rng(seed)

    def maybe(share=0.5):
        return rng.random() < share

    days = pd.bdate_range("2024-01-01", periods=DAYS, tz="UTC").as_unit("us")
    if seed % 4 == 1:  # regular bars of seconds
        days = pd.date_range("2024-01-02 15:00", periods=DAYS, freq="5s", tz="UTC", unit="us")
    tidy = pd.concat([_walk(rng, days, symbol) for symbol in ("BP", "KO")], ignore_index=True)
    rules = {"volatility": 0.01, "horizon": 4}
    fields, features, adjust = {}, [], True
    is_spread = maybe(0.25)
    if is_spread:  # 0 and -1 are prices
        rules |= {"returns": "difference", "volatility": 1}
        tidy[PRICES] -= 100
        tidy.loc[[10, 11], [*PRICES, "volume"]] = [[0, 0, 0, 0, 0], [-1, -1, -1, -1, 0]]
    if maybe(0.3):
        tidy = tidy.drop(columns=PRICES[:3])
    prices = [name for name in PRICES if name in tidy]
    table = tidy.copy()

    if not is_spread and maybe():  # halted days
        table.loc[20, [*prices, "volume"]] = 0
        table.loc[70, [*prices, "volume"]] = 0
        tidy = tidy.drop([20, 70])
    if "high" in tidy and not is_spread and maybe():  # one that has its last close
        table.loc[30, PRICES[:3]] = 0
        tidy.loc[30, PRICES[:3]] = np.nan

    basis = "spread" if is_spread else rng.choice(["plain", "adjusted", "raw", "split", "yahoo"])
    if basis in ("adjusted", "raw"):
        table["Adj Close"] = table["close"] / 2
        adjust = basis == "adjusted"
        tidy[prices] /= 2 if adjust else 1
    if basis in ("split", "yahoo"):
        for bars in (table, tidy):
            bars.loc[:39, prices] *= 4
        tidy["split"] = np.where(tidy.index == 40, 4, np.nan)
        table["Stock Splits" if basis == "yahoo" else "split"] = 4.0 * (table.index == 40)
        if seed % 2:  # a misprint directly before it
            for bars in (table, tidy):
                bars.loc[39, "close"] /= 100
    if basis == "yahoo":  # and one that its prices allow for
        table.loc[100, "Stock Splits"] = 2.0

    table["stop"] = rng.choice([0.5, 1], len(table))
    match rng.choice(["feature", "denied", "both", "own", "absent"]):
        case "absent":
            del table["stop"]
        case "own":
            fields["stop"] = "stop"
            tidy["stop"] = table["stop"]
            tidy.attrs["fields"] = {"stop": "stop"}
        case use:
            features += ["stop"] * (use != "denied")
            fields |= {"stop": None} if use != "feature" else {}
    table["fair"] = table["close"] * 1.004 + 1
    table["strike"] = table["close"] // 5 * 5 - 5

    table["source"] = np.where(table.index % 7, "history", "live")
    if "high" not in tidy:  # a channel
        table["max"], table["min"] = table["close"] + 1, table["close"] - 1
        features += ["max", "min"]

    if maybe():  # a last row that was revised
        forming = table.loc[[DAYS - 1]].assign(volume=1.0)
        if "high" not in tidy:
            forming["close"] += 0.25
        table = pd.concat([table[: DAYS - 1], forming, table[DAYS - 1 :]])
    if maybe():
        table = table.iloc[np.repeat(range(len(table)), rng.choice([1, 1, 1, 1, 1, 2], len(table)))]
    if maybe(0.3):
        table = table.assign(symbol="BP", exchange=table["symbol"].map({"BP": "LSE", "KO": "NYSE"}))
        tidy["symbol"] = tidy["symbol"].map({"BP": "BP:LSE", "KO": "BP:NYSE"})
        if seed % 2:  # their stamps never meet
            table.loc[table["exchange"] == "NYSE", "time"] += pd.Timedelta("1s")
            tidy.loc[tidy["symbol"] == "BP:NYSE", "time"] += pd.Timedelta("1s")
    elif seed % 2:  # each symbol has one exchange at a time
        table["exchange"] = np.where(table["time"] < days[25], "AMEX", "NYSE")
    if maybe():
        table = table.sort_values("time", kind="stable")
    if maybe(0.3):
        table = table[::-1]
    if maybe(0.3):
        table = table.rename(columns={"close": "Schluss"})
        fields |= {"close": "Schluss"} | (
            {"adj_close": "Adj Close"} if "Adj Close" in table else {}
        )
    if maybe():
        table = table.rename(columns={"time": "Date", "symbol": "Ticker", "volume": "Trade Volume"})
    return Case(tidy, table.reset_index(drop=True), fields, features, adjust, rules)


def _walk(rng, days, symbol):
    close = 100 * np.exp(rng.normal(0, 0.01, len(days)).cumsum())
    opening = close * rng.uniform(0.995, 1.005, len(days))
    return pd.DataFrame(
        {
            "symbol": symbol,
            "time": days,
            "open": opening,
            "high": np.maximum(opening, close) * 1.003,
            "low": np.minimum(opening, close) * 0.997,
            "close": close,
            "volume": 100.0,
        }
    )
