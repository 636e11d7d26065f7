"""`backtest` against a portfolio that is kept bet by bet and bar by bar."""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.schema import QUOTED_CLOSES, TERMS
from tests.markets import random_bars, untidy_case


def counted_bars(bars, config):
    """The bars without their terms, and a one-bar window on each that counts."""
    plain = bars.drop(columns=list(TERMS), errors="ignore")
    plain.attrs["fields"] = {n: n for n in ("split", "dividend") if n in plain}
    names = ("session", "stamped", "interval", "max_idle", "misprint")
    rules = {name: getattr(config, name) for name in names}
    rules |= {"profit": 0, "stop": 0, "horizon": 1, "volatility": 1.0, "overnight": "hold"}
    steps = sl.label(plain, **rules, unresolved=True, columns=["row", "end", "entry", "exit"])
    return plain, steps


def brute_force(labels, bars, config, sizes, max_gross):
    """It follows each bet through its bars, and restates its entry at each split."""
    plain, steps = counted_bars(bars, config)
    close = plain["close"]
    if "bid_close" in plain:
        close = ((plain["bid_close"] + plain["ask_close"]) / 2).fillna(close)
    none = pd.Series(np.nan, plain.index)
    split = plain.get("split", none).fillna(1)
    cash = plain.get("dividend", none).fillna(0) - plain.get("roll", none).fillna(0)
    is_final = plain.get("final", none) == 1

    open_after, earns = defaultdict(list), defaultdict(float)
    rows_of = {}
    for symbol, own in plain.groupby("symbol"):
        counted = set(steps.loc[steps["symbol"] == symbol, "row"]) | set(
            own.index[is_final[own.index]]
        )
        rows_of[symbol] = sorted(counted)
    for bet, size in zip(labels.itertuples(), sizes, strict=True):
        if np.isnan(size) or pd.isna(bet.start):
            continue
        rows = rows_of[bet.symbol]
        at = rows.index(bet.row)
        path = rows[at : at + bet.bars + 1]
        stays = bet.outcome == "open" and path[-1] == rows[-1]
        for row in path if stays else path[:-1]:
            open_after[row].append(size * bet.side)
        earns_of_bet(bet, size, path, earns, config, plain, close, split, cash, stays)

    turns = defaultdict(list)
    for symbol, rows in rows_of.items():
        stamps = plain.loc[rows, "time"]
        for before, row, stamp, nth in zip(
            [None, *rows], rows, stamps, stamps.groupby(stamps).cumcount(), strict=False
        ):
            turns[stamp, nth].append((symbol, before, row))
    wants, scales, growth, exposure = {}, {}, defaultdict(lambda: 1.0), {}
    for stamp, nth in sorted(turns):
        here = turns[stamp, nth]
        growth[stamp] *= 1 + sum(
            scales[symbol] * earns[before] / len(open_after[before])
            for symbol, before, _ in here
            if open_after[before]
        )
        if growth[stamp] <= 0:
            growth[stamp] = exposure[stamp] = 0
            break
        for symbol, _, row in here:
            wants[symbol] = abs(np.mean(open_after[row] or [0]))
            scales[symbol] = 0
        room = max_gross - sum(wants[symbol] * scales[symbol] for symbol in wants)
        asked = sum(wants[symbol] for symbol, _, _ in here)
        scale = min(1, max_gross / (sum(wants.values()) or 1e-99))
        scale = min(scale, max(room, 0) / asked) if asked else scale
        scales |= {symbol: scale for symbol, _, _ in here}
        exposure[stamp] = sum(wants[symbol] * scales[symbol] for symbol in wants)
    return pd.Series(growth) - 1, pd.Series(exposure)


def close_at(bars, row, direction):
    bid, ask = (bars.at[row, name] if name in bars else np.nan for name in QUOTED_CLOSES)
    return bars.at[row, "close"] if np.isnan(bid + ask) else ask if direction > 0 else bid


def earns_of_bet(bet, size, path, earns, config, bars, close, split, cash, stays):
    """Add what the bet earns on each step to the row that the step starts from."""
    if len(path) < 2:
        return
    factors = []
    symbols = bars["symbol"].to_numpy()
    for before, row in pairwise(path):
        restated = close[before]
        for between in range(before + 1, row + 1):
            if symbols[between] == bet.symbol:
                restated = restated / split[between] - cash[between]
        factors.append(restated / close[before])
    has_label = bet.outcome not in ("open", "censored")
    entry = bet.entry / np.prod(factors)
    quoted, opening = bars.loc[path[1]], "ask_open" if bet.side > 0 else "bid_open"
    # A window that outlasts its last bar has been restated for any split since.
    if config.entry == "close":
        entry = close_at(bars, path[0], bet.side)
    elif quoted.filter(items=[*QUOTED_CLOSES, opening]).count() == 3:
        entry = quoted[opening] / factors[0]
    elif quoted.filter(items=QUOTED_CLOSES).count() < 2 and pd.notna(quoted.get("open")):
        entry = quoted["open"] / factors[0]
    elif bet.outcome == "timeout":
        entry *= close_at(bars, path[-1], -bet.side) / bet.exit
    mark = entry
    cost = np.sign(size * bet.side) * (bet.ret - bet.net if has_label else config.cost)
    cost = 0 if stays else cost
    for before, row, factor in zip(path, path[1:], factors, strict=False):
        mark, entry, price = mark * factor, entry * factor, close[row]
        if row == path[-1]:
            price = entry * bet.exit / bet.entry if has_label else price
            price = price * np.exp(-cost) if config.returns == "log" else price - cost * entry
        earns[before] += size * bet.side * (price / mark - 1)
        mark = price


COLUMNS = ["end", "bars", "side", "entry", "exit", "ret", "net", "row"]


@pytest.mark.parametrize("seed", [*range(22), 29, 50, 55, 123, 151, 236, 492, 689])
def test_untidy_panels_earn_what_a_brute_force_portfolio_does(seed):
    config, bars = untidy_case(seed, size=70, symbols=("A", "B", "C"))
    if config.returns == "difference":
        config = config.replace(returns="simple", volatility="ewm", span=5)
        bars = bars.drop(columns="cost", errors="ignore")
    config = config.replace(cost=0.004, min_periods=3)
    labels = sl.label(bars, config, unresolved=True, columns=COLUMNS)
    if not labels["end"].notna().any():
        config = sl.Config(cost=0.004, volatility=0.01)
        labels = sl.label(bars, config, unresolved=True, columns=COLUMNS)
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 0.3, 1, 2, np.nan, 1 if "bid_close" in bars else -0.7], len(labels))
    max_gross = rng.choice([0.5, 1, np.inf])
    found = sl.backtest(labels, bars, sizes, max_gross, config=config)
    returns, exposure = brute_force(labels, bars, config, sizes, max_gross)
    assert found.returns.abs().sum() == pytest.approx(returns.abs().sum())
    stamps = found.returns.index
    np.testing.assert_allclose(found.returns, returns.reindex(stamps).fillna(0), atol=1e-10)
    np.testing.assert_allclose(found.exposure, exposure.reindex(stamps).fillna(0), atol=1e-10)
    assert found.exposure.max() <= max_gross


@pytest.mark.parametrize("entry", ["close", "next_open"])
def test_later_bars_change_nothing_that_came_before(entry):
    bars = random_bars(5, 200, "ABC")

    def run(bars):
        labels = sl.label(bars, entry=entry, unresolved=True, horizon=20, profit=4)
        return sl.backtest(labels, bars, cost=0.001)

    whole = run(bars)
    for stamp in bars["time"].iloc[[150, 301, 420]]:
        part = run(bars[bars["time"] <= stamp])
        assert part.returns.index[-1] == stamp
        pd.testing.assert_series_equal(part.returns, whole.returns[:stamp], atol=1e-12)
        pd.testing.assert_series_equal(part.exposure, whole.exposure[:stamp], atol=1e-12)
