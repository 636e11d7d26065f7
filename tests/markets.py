"""Seeded bars and settings, and ways to run and compare the interfaces."""

import msgspec
import numpy as np
import pandas as pd

import streamlabel as sl
from streamlabel.schema import EXTRA_COLUMNS, LABEL_COLUMNS, OWN_TERMS

ALL_COLUMNS = [name for name in (*LABEL_COLUMNS, *EXTRA_COLUMNS) if name != "signal_time"]
FIXED = {"volatility": 0.01}


def closes(*prices, **columns):
    """A frame of one bar a day."""
    time = pd.date_range("2024-01-01", periods=len(prices), tz="UTC")
    return pd.DataFrame({"time": time, "close": np.array(prices, float), **columns})


def as_given(bars):
    """The `fields` under which made-up terms count, and splits that the prices do not show."""
    names = ("split", "dividend", *OWN_TERMS)
    return {name: name for name in names if name in bars.columns}


def confirmed(bars):
    """The frame with `as_given` noted on it, as `read_bars` notes its `fields`."""
    bars = bars.copy()
    bars.attrs["fields"] = as_given(bars)
    return bars


def random_bars(seed, size=300, symbols=("A", "B")):
    """Interleaved symbols with fat tails, opening gaps, uneven times and sides."""
    rng, frames = np.random.default_rng(seed), []
    for symbol in symbols:
        close = 100 * np.exp(np.cumsum(0.01 * rng.standard_t(3, size).clip(-20, 20)))
        first = np.r_[100, close[:-1]] * np.exp(0.006 * rng.standard_t(3, size).clip(-20, 20))
        minutes = np.cumsum(rng.choice([30, 60, 60, 120, 900], size))
        prices = {
            "open": first,
            "high": np.maximum(first, close) * (1 + rng.exponential(0.006, size)),
            "low": np.minimum(first, close) * (1 - rng.exponential(0.006, size)),
            "close": close,
        }
        time = pd.Timestamp("2021-03-01", tz="UTC") + pd.to_timedelta(minutes, "min")
        side = rng.choice([1, -1, 0], size)
        frames.append(pd.DataFrame({"symbol": symbol, "time": time, **prices, "side": side}))
    return pd.concat(frames).sort_values("time", kind="stable", ignore_index=True)


def random_config(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    returns = pick("simple", "log", "difference")
    volatility = pick("ewm", "ewm", "afml", "atr", 1.1 if returns == "difference" else 0.011)
    profit, stop = pick(0, 0.5, 2, 3, 9), pick(0, 0.5, 1, 2, 9)
    memory = pick(
        {"span": 2}, {"span": 20}, {"span": 7} if volatility == "atr" else {"halflife": 4}
    )
    return sl.Config(
        profit=profit,
        stop=stop,
        horizon=pick(1, 2, 10, 17, 70, "3h", "2D", *([0] if profit or stop else [])),
        volatility=volatility,
        min_periods=pick(None, 3, 30),
        returns=returns,
        touch=pick("high_low", "high_low", "close"),
        tie=pick("stop", "profit"),
        events=pick("every_bar", "every_bar", "cusum", "signal"),
        cusum=pick(1, 2),
        cost=pick(0, 0.004),
        weights=True,
        excursions=True,
        **memory,
        **pick({}, {"timeout": "sign"}, {"threshold": 0.005}),
    )


SESSIONS = ["XNYS", "XHKG", "09:30-16:00 America/New_York", "18:00-17:00 America/Chicago"]


def untidy_case(seed, size=260, symbols=("A", "B")):
    """Any settings at all, and half-hourly bars with everything that can happen to them.

    They span Hong Kong's lunch, a half day or a change of the clocks in New York.
    """
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def rarely(values, share=0.01):
        return pd.Series(rng.choice(values, len(bars))).where(rng.random(len(bars)) < share)

    config = random_config(seed)
    config = config.replace(
        deadline=pick("strict", "strict", "next_bar"),
        session=pick(None, None, None, *SESSIONS),
        overnight=pick("exit", "hold"),
        stamped=pick("open", "close"),
        interval=pick(None, None, "30min"),
        every=pick(None, None, None, "1h", "150min"),
        max_idle=pick(None, None, None, "5h", "30h"),
        entry=pick("close", "close", "next_open"),
        trail=bool(config.stop) and pick(False, False, True),
        tie=pick("stop", "profit", "path"),
        **pick({}, {}, {}, {"volatility": "given"}),
        **pick({}, {"horizon": "100min"}, {"min_periods": 2}, {"min_periods": 3, "horizon": 4}),
    )
    if config.session in SESSIONS[:3]:
        size *= 3
    bars = random_bars(seed, size, symbols)
    steps = pick([1], [1] * 40 + [2, 5, 14], [1] * 100 + [70])
    steps = pd.Series(rng.choice(steps, len(bars))).groupby(bars["symbol"]).cumsum()
    start = pd.Timestamp(pick("2021-03-10", "2021-11-03", "2021-11-22"), tz="UTC")
    bars["time"] = start + steps * pd.Timedelta("30min")
    bars["side"] = bars["side"].where(rng.random(len(bars)) < 0.95)
    unit = 100 if config.returns == "difference" else 1
    bars["volatility"] = rarely([0.0083 * unit, 0.02 * unit], 0.9)

    if rng.random() < 0.5:
        jumps = rarely([3]).fillna(1).astype(int)
        bars["seq"] = jumps.groupby(bars["symbol"]).cumsum()
        if not config.interval and rng.random() < 0.4:
            bars["time"] = bars["time"].dt.floor("1h")
    if rng.random() < 0.5:
        bars["split"] = rarely([2, 0.5], 0.004)
        bars["dividend"] = rarely([0.01], 0.004)
        bars["roll"] = rarely([0.3, -0.2], 0.004)
        bars["after_gap"] = rarely([1], 0.004)
        bars["final"] = rarely([1], 0.003)
    config = _add_far_prices(np.random.default_rng([seed, 1]), config, bars)
    if rng.random() < 0.3:
        bars["profit"] = rarely([1, 5], 0.2)
        bars["stop"] = rarely([0.5, 4], 0.2)
        bars["horizon"] = rarely(np.array([3, 40, "5h"], object), 0.2)
        away = bars["side"].where(bars["side"] == -1, 1) * bars["close"]
        bars["profit_price"] = bars["close"] + away * rarely([0.02, 0.05, -0.01], 0.1)
        bars["stop_price"] = bars["close"] - away * rarely([0.02, 0.05, -0.01], 0.1)
    for name in ("high", "low") if config.entry == "next_open" else ("open", "high", "low"):
        bars[name] = bars[name].mask(rng.random(len(bars)) < pick(0, 0, 0.1, 1))
    _add_quotes_and_costs(np.random.default_rng([seed, 2]), config, bars)
    return config, confirmed(bars.sort_values("time", kind="stable", ignore_index=True))


def _add_quotes_and_costs(rng, config, bars):
    """Some cases get costs, and half get quotes: on all bars or some, whole or in part."""

    def some(shares):
        return rng.random(len(bars)) < rng.choice(shares)

    if rng.random() < 0.3:
        unit = 40 if config.returns == "difference" else 1  # below 1, to suit any other rules too
        bars["cost"] = pd.Series(unit * rng.choice([0, 0.002, 0.02], len(bars))).where(some([0.7]))
    if rng.random() < 0.5:
        return
    is_quoted = some([1, 1, 1, 0.9, 0.3]) & (bars.index >= rng.choice([0, 0, len(bars) // 3]))
    spread = rng.choice([0.001, 0.005]) * (rng.exponential(1, len(bars)) - 0.1)  # a few are crossed
    is_spike = some([0, 0, 0.004]) & (config.misprint > 0)
    for quote, way in (("bid", -1), ("ask", 1)):
        for name, wider in (("open", 0), ("high", 1), ("low", -1), ("close", 0)):
            factor = 1 + way * spread + wider * rng.exponential(0.001, len(bars))
            factor = np.where(is_spike & (name == "low") & (quote == "bid"), factor / 8, factor)
            lacks = some([0, 0, 0, 0.02] if name == "close" else [0, 0, 0, 0.1, 1])
            bars[f"{quote}_{name}"] = (bars[name] * factor).where(is_quoted & ~lacks)
    for name in ("open", "high", "low", "close") if rng.random() < 0.5 else ():
        needed = ["bid_close", "ask_close", f"bid_{name}", f"ask_{name}"]
        bars[name] = bars[name].mask(bars[needed].notna().all(axis=1))


def _add_far_prices(rng, config, bars):
    """To half of the cases add misprints, crashes and long pauses. Returns the rules for them."""
    if rng.random() < 0.5:
        return config

    def rarely(share, values, otherwise=1.0):
        chosen = np.where(rng.random(len(bars)) < share, rng.choice(values, len(bars)), otherwise)
        return pd.Series(chosen)

    has_crashed = rarely(0.008, [1], 0).groupby(bars["symbol"]).cumsum() % 2
    scale = np.where(has_crashed, 0.1, 1) * rarely(0.008, [30, 1 / 30])
    for name in ("open", "high", "low", "close"):
        bars[name] *= scale
    is_early = bars.groupby("symbol").cumcount() < 2
    bars["high"] *= rarely(0.003, [10]) * rarely(0.2, [10]).where(is_early, 1)
    bars["low"] *= rarely(0.003, [0.1])
    if "roll" in bars:
        bars[["roll", "dividend"]] /= 10  # so that they stay below any close
        bars["possible_split"] = rarely(0.002, [1], np.nan)
        bars["after_revision"] = rarely(0.002, [1], np.nan)
    # Whole weeks keep each bar's place in its session. A second pause is no longer unusual.
    weeks = rarely(0.003, [5], 0).groupby(bars["time"]).max().cumsum().clip(upper=15)
    bars["time"] += pd.to_timedelta(bars["time"].map(weeks) * 7, "D")
    return config.replace(misprint=float(rng.choice([5, 5, 5, 1.5, 1.04, 0])))


def feed(labeler, bars):
    """Labels from `update`, bar by bar."""
    labels = []
    for row in bars.to_dict("records"):
        given = {key: value for key, value in row.items() if value is not None and value == value}
        if "side" in row:  # in a table, an empty side is no bet
            given.setdefault("side", 0)
        labels += labeler.update(given.pop("symbol", "asset"), **given)
    return labels


def as_frame(labels):
    frame = pd.DataFrame(map(msgspec.structs.asdict, labels), columns=sl.Label.__struct_fields__)
    for name in ("start", "end", "known"):
        frame[name] = pd.to_datetime(frame[name].astype("int64"), utc=True)
    frame["net"] = frame["net"].astype(float).fillna(frame["ret"])
    return frame


def by_start(labels):
    keys = [name for name in ("symbol", "start", "nth") if name in labels]
    return labels.astype({"symbol": str}).sort_values(keys, ignore_index=True)


def assert_identical(found, expected):
    """Every column of `expected`, row for row, with floats equal to the bit."""
    assert len(found) == len(expected)
    for name in expected.columns if len(expected) else []:
        ours, theirs = found[name], expected[name]
        if theirs.dtype.kind == "f":
            ours, theirs = (c.astype(float).fillna(np.inf).to_numpy() for c in (ours, theirs))
            assert ours.tobytes() == theirs.tobytes(), name
        else:
            assert ours.tolist() == theirs.tolist(), name


def assert_close(found, expected, tolerance=1e-9):
    assert len(found) == len(expected)
    for name in expected.columns if len(expected) else []:
        if expected[name].dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected[name], tolerance, 1e-11, err_msg=name)
        else:
            assert found[name].tolist() == expected[name].tolist(), name
