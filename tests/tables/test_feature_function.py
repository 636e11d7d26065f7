"""`features=function` on tables and files, against plain pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.files.bars import History

NAMES = ["mom", "trend", "place", "above", "hour", "regime", "bucket"]
OURS = f"{__name__}:features"


def features(bars):
    close = bars["close"]
    above = close > close.rolling(5).mean()
    return pd.DataFrame(
        {
            "mom": close.pct_change(5),
            "trend": close / close.ewm(span=20).mean() - 1,
            "place": (close - bars["low"].rolling(30).min()) / bars["volume"].rolling(9).std(),
            "above": close > bars["open"],
            "hour": bars.index.hour,
            "regime": np.where(above, "up", "down") + bars.name,
            "bucket": pd.cut(close.pct_change(), [-1, 0, 1], labels=["fall", "rise"]),
        }
    )


def market(count, symbols=3, seed=0):
    random = np.random.default_rng(seed)
    close = 100 * np.exp(random.normal(0, 0.004, (count, symbols)).cumsum(axis=0)).ravel()
    opening = close * (1 + random.normal(0, 0.001, len(close)))
    return pd.DataFrame(
        {
            "symbol": [f"S{n}" for n in range(symbols)] * count,
            "time": pd.date_range("2024-01-01", periods=count, freq="h", tz="UTC").repeat(symbols),
            "open": opening,
            "high": np.maximum(opening, close) * 1.001,
            "low": np.minimum(opening, close) * 0.999,
            "close": close,
            "volume": random.integers(1, 1000, len(close)).astype(float),
        }
    )


def assert_as_groupby(labels, bars, function=features):
    """Each label has the features that pandas gives for its symbol and start."""
    plain = bars.set_index("time").groupby("symbol").apply(function)
    keys = pd.MultiIndex.from_arrays(
        [labels["symbol"].astype(str), pd.to_datetime(labels["start"], utc=True)]
    )
    assert len(labels) > 20
    for name, wanted in plain.loc[keys].items():
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(labels[name].astype(float), wanted, 1e-7, 1e-9)
        else:
            assert labels[name].tolist() == wanted.tolist()


@pytest.mark.parametrize(
    "rules", [{}, {"events": "cusum"}, {"entry": "next_open"}, {"indicators": ["rsi:14"]}]
)
def test_untidy_rows_give_the_features_of_the_tidy_ones(rules):
    bars = market(700).drop(range(90, 120, 7))
    empty = bars.iloc[:40].assign(time=bars.time + pd.Timedelta("1min"), close=np.nan)
    untidy = pd.concat([bars, bars.iloc[300:330], empty]).sample(frac=1, random_state=0)
    untidy["time"] = untidy["time"].dt.tz_convert("Asia/Tokyo")
    labels = sl.label(untidy, features=features, **rules)
    assert_as_groupby(labels, bars)
    assert labels["bucket"].dtype == "category"
    plain = sl.label(untidy, **rules)
    pd.testing.assert_frame_equal(labels.drop(columns=NAMES), plain)


def test_polars_and_signals():
    bars = market(200)
    signals = bars.iloc[100::7, :2].assign(side=-1, conviction=0.5)
    signals["time"] -= pd.Timedelta("10min")
    labels = sl.label(pl.from_pandas(bars), features=features, signals=signals)
    assert isinstance(labels, pl.DataFrame) and labels["conviction"].mean() == 0.5
    assert_as_groupby(labels.to_pandas(), bars)


def test_a_row_sees_its_past_in_its_own_shares():
    def levels(bars):
        return pd.DataFrame({"price": bars["close"], "mom": bars["close"].pct_change(5)})

    adjusted = market(300, 1)
    raw = adjusted.assign(split=1.0)
    raw.loc[:149, ["open", "high", "low", "close"]] *= 4
    raw.loc[150, "split"] = 4
    labels = sl.label(raw, features=levels, columns=["row"])
    np.testing.assert_allclose(labels["price"], raw["close"][labels["row"]])
    np.testing.assert_allclose(labels["mom"], adjusted["close"].pct_change(5)[labels["row"]])


HONEST = {
    "rolling": lambda c: c.rolling(500).mean(),
    "skew": lambda c: c.pct_change().rolling(30).skew(),
    "rank": lambda c: c.rolling(50).rank(pct=True),
    "ewm": lambda c: c / c.ewm(span=100, adjust=False).mean(),
    "wilder": lambda c: c.diff().clip(lower=0).ewm(alpha=1 / 14, min_periods=14).mean(),
    "ties": lambda c: c.round(1) > c.round(1).rolling(3).mean(),
    "day": lambda c: c.groupby(c.index.date).cumsum(),
    "duration": lambda c: c.rolling("3D").max(),
    "intervals": lambda c: pd.cut(c.pct_change(), [-1, 0, 1]),
    "nullable": lambda c: np.sign(c.diff()).astype("Int64"),
    "fails_when_short": lambda c: c + 0 * c.iloc[10],
}
AHEAD = {
    "shift": lambda c: c.shift(-1),
    "centred": lambda c: c.rolling(5, center=True).mean(),
    "demeaned": lambda c: c - c.mean(),
    "rank": lambda c: c.rank(pct=True),
    "bfill": lambda c: c.rolling(20).mean().bfill(),
    "rare_flag": lambda c: c.shift(-1) / c > 1.01,
    "day": lambda c: c.groupby(c.index.date).transform("last"),
    "quartile": lambda c: pd.qcut(c.rank(), 2, labels=False, duplicates="drop").astype(str),
}
LONG = {
    "cumsum": lambda c: c.pct_change().cumsum(),
    "expanding": lambda c: c.expanding().mean(),
    "drawdown": lambda c: c / c.cummax(),
    "ewm": lambda c: c.ewm(span=400).mean(),
    "one_too_many": lambda c: c.rolling(501).mean(),
}


def with_column(column):
    return lambda bars: pd.DataFrame({"fine": bars["close"].diff(), "x": column(bars["close"])})


def test_honest_columns_pass():
    def function(bars):
        return pd.DataFrame({name: column(bars["close"]) for name, column in HONEST.items()})

    assert set(HONEST) < set(sl.label(market(1500), features=function))


@pytest.mark.parametrize("name", AHEAD)
def test_a_column_that_looks_ahead_is_refused(name):
    with pytest.raises(sl.ConfigError, match=r"\['x'\] look ahead"):
        sl.label(market(1500), features=with_column(AHEAD[name]))


@pytest.mark.parametrize("name", LONG)
def test_a_column_that_needs_more_bars_is_refused(name):
    with pytest.raises(sl.ConfigError, match=r"\['x'\] need more .* 500 bars.*feature_bars"):
        sl.label(market(1500), features=with_column(LONG[name]))


def test_more_feature_bars_are_the_remedy():
    assert "x" in sl.label(market(2500, 1), features=with_column(LONG["ewm"]), feature_bars=2000)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda bars: bars["close"], "DataFrame, not a Series"),
        (lambda bars: bars.diff().dropna(), "the 60 rows that it is given"),
        (lambda bars: bars.iloc[::-1], "in their order"),
        (lambda bars: bars[["close", "close"]], "distinct names"),
        (lambda bars: bars[["Close"]], "'S0', at line .* KeyError"),
        (lambda bars: bars.add_prefix(bars.name), "for another symbol"),
        (lambda bars: bars.assign(ret=1), "'ret' is also a column of the labels"),
    ],
)
def test_a_mistake_is_named(function, said):
    with pytest.raises(ValueError, match=said):
        sl.label(market(60), features=function)


def test_a_labeler_says_what_to_do_instead():
    with pytest.raises(sl.ConfigError, match="compute its columns first"):
        sl.Labeler().update_many(market(60), features=features)


@pytest.mark.parametrize("is_long", [False, True])
def test_files(tmp_path, monkeypatch, is_long):
    if is_long:
        monkeypatch.setitem(History.__init__.__kwdefaults__, "chunk_rows", 150)
    bars = market(900, 2)
    bars.to_csv(tmp_path / "bars.csv", index=False)
    out = tmp_path / "labels.parquet"
    assert main(["label", str(tmp_path / "bars.csv"), "--features", OURS, "-o", str(out)]) == 0
    assert_as_groupby(pd.read_parquet(out), bars)
