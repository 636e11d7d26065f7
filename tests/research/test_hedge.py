import logging

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamlabel as sl

DAYS = pd.bdate_range("2024-01-01", periods=120)
ODDS = [0.02, 0.04, 0.02, 0.02, 0.015, 0.885]
BETAS = [{}, {"beta": -0.7}, {"beta": "slope"}, {"span": 8}]


def untidy_panel(seed):
    """Raw rows, and for each true bar its close on one basis and what stands before it."""
    rng = np.random.default_rng(seed)
    market = rng.normal(0, 0.01, len(DAYS))
    raw, truth = [], {}
    for symbol in ("AAA", "BBB", "SPY", "ZZZ"):
        true = 100 * np.cumprod(1 + market * rng.uniform(0.5, 2) + rng.normal(0, 0.004, len(DAYS)))
        days = np.flatnonzero(rng.random(len(DAYS)) > 0.15)[rng.integers(10) :]
        scale, since_odd, follows_misprint, bars = 1.0, 0, False, []
        for before, day in zip([days[0], *days], days, strict=False):
            row = {"symbol": symbol, "time": DAYS[day], "after_gap": False, "final": False}
            is_calm = since_odd >= 2 and day != days[-1]
            odd = rng.choice(["split", "dividend", "gap", "misprint", "final", ""], p=ODDS)
            odd = odd if is_calm else ""
            since_odd = 0 if odd else since_odd + 1
            if odd == "split":
                row["split"] = 8
                scale /= 8
            elif odd == "dividend":
                row["dividend"] = 0.03 * true[before] * scale
                scale *= 0.97
            row["close"] = true[day] * scale * (100 if odd == "misprint" else 1)
            row.update(after_gap=odd == "gap", final=odd == "final")
            row["slope"] = rng.uniform(0, 2) if rng.random() < 0.5 else np.nan
            raw.append(row)
            if odd != "misprint":
                bars.append(row | {"true": true[day], "hole": odd == "gap" or follows_misprint})
            follows_misprint = odd == "misprint"
        truth[symbol] = pd.DataFrame(bars).set_index("time")
    rows = pd.DataFrame(raw)
    return pd.concat([rows, rows.iloc[::17]]).sample(frac=1, random_state=seed), truth


def day_by_day(own, market, beta=1.0, span=None):
    """One pair's bars, from a book that is kept a day at a time."""
    found, past = [], []
    latest = [None, None]
    held = level = slope = given = None
    hole = False
    for day in DAYS:
        today = [leg.loc[day] if day in leg.index else None for leg in (own, market)]
        latest = [old if new is None else new for old, new in zip(latest, today, strict=True)]
        traded = [bar for bar in today if bar is not None]
        hole |= any(bar.hole for bar in traded)
        ends = any(bar.final for bar in traded)
        if today[0] is not None and not np.isnan(today[0].slope):
            given = today[0].slope
        if len(traded) == 2 or (ends and held):
            prices = [bar.true for bar in latest]
            if held and not hole:
                past.append([now / then - 1 for now, then in zip(prices, held, strict=True)])
                if level:
                    level *= 1 + past[-1][0] - slope * past[-1][1]
            if span:
                y, x = (pd.Series([step[leg] for step in past], dtype=float) for leg in (0, 1))
                weights = {"span": span, "min_periods": span}
                slope = (
                    (x.ewm(**weights).cov(y) / x.ewm(**weights).var()).iloc[-1] if past else None
                )
            else:
                slope = given if beta == "slope" else beta
            if level:
                found.append((day, level, slope, hole, ends))
            elif pd.notna(slope) and not ends:
                level = latest[0].close
                found.append((day, level, slope, False, False))
            held, hole = prices, False
        if ends:
            held, level, past = None, None, []
        if today[0] is not None and today[0].final:
            given = None
    return pd.DataFrame(found, columns=["time", "close", "beta", "after_gap", "final"])


@pytest.mark.parametrize("beta", BETAS, ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_untidy_panels_match_a_book_kept_day_by_day(seed, beta):
    bars, truth = untidy_panel(seed)
    hedged = sl.hedge(bars, "SPY", **beta)
    assert list(hedged["symbol"].cat.categories) == ["AAA", "BBB", "ZZZ"]
    assert hedged["after_gap"].any()
    assert hedged["final"].any()
    for symbol, own in hedged.groupby("symbol", observed=True):
        expected = day_by_day(truth[symbol], truth["SPY"], **beta)
        own = own.drop(columns="symbol").reset_index(drop=True)
        pd.testing.assert_frame_equal(own, expected, check_dtype=False, rtol=1e-9)


@pytest.mark.parametrize("beta", BETAS, ids=str)
def test_no_bar_depends_on_a_later_one(beta):
    bars, _ = untidy_panel(5)
    whole = sl.hedge(bars, "SPY", **beta)
    for cut in DAYS[20::9]:
        early = sl.hedge(bars[bars["time"] <= cut], "SPY", **beta)
        expected = whole[whole["time"] <= cut].reset_index(drop=True)
        pd.testing.assert_frame_equal(early, expected, check_exact=True)


def test_each_library_gets_its_own_kind_back_and_labels_it():
    bars, _ = untidy_panel(6)
    bars = bars.reset_index(drop=True).assign(day=lambda own: own["time"].dt.day)
    expected = sl.hedge(bars, "SPY", "slope", features=["day"])
    assert (expected["day"] == expected["time"].dt.day)[~expected["final"]].all()
    for convert, kind in ((pl.from_pandas, pl.DataFrame), (pa.table, pa.Table)):
        hedged = sl.hedge(convert(bars), "SPY", "slope", features=["day"])
        assert isinstance(hedged, kind)
        pd.testing.assert_frame_equal(
            hedged.to_pandas(), expected.astype({"symbol": str}), check_dtype=False
        )
        assert sl.label(hedged)["ret"].to_numpy().tolist() == sl.label(expected)["ret"].tolist()


def pair(own, market, **more):
    columns = {"symbol": ["A"] * len(own) + ["M"] * len(market), "close": [*own, *market]}
    return pd.DataFrame(columns | {"time": [*DAYS[: len(own)], *DAYS[: len(market)]]} | more)


def test_a_hole_in_the_hedge_censors_the_windows_over_it():
    hedged = sl.hedge(pair([50, 51, 52, 53, 54], [10, 10, 1000, 11, 11]), "M")
    found = sl.label(hedged, volatility=1, horizon=1, unresolved=True)
    assert found["reason"].tolist()[1::2] == ["gap", "open"]
    assert found["ret"].dropna().tolist() == pytest.approx([51 / 50 - 1, 54 / 53 - 1])


def test_a_delisting_at_0_is_a_loss_of_all_even_after_the_hedges_last_bar():
    bars = pair([50, 50, 50, 0], [10, 10, 10], final=[0, 0, 0, 1, 0, 0, 0])
    assert sl.label(sl.hedge(bars, "M"), volatility=0.01)["ret"].tolist() == [-1, -1, -1]


def test_a_position_that_loses_all_ends_and_another_begins():
    hedged = sl.hedge(pair([50, 50, 60, 60, 70, 77], [1, 2, 4, 8, 8, 8]), "M", 2)
    assert hedged["close"].tolist() == pytest.approx([50, 0, 60, 0, 70, 77])
    assert hedged["final"].tolist() == [False, True, False, True, False, False]


def test_bars_outside_the_session_do_not_count_and_the_night_does():
    times = pd.to_datetime(["2024-01-02 15:00Z", "2024-01-02 23:00Z", "2024-01-03 15:00Z"])
    closes = pd.DataFrame({"ACME": [50, 70, 55], "SPY": [100, 90, 104]}, times)
    hedged = sl.hedge(closes, "SPY", session="09:30-16:00 America/New_York")
    assert hedged["time"].tolist() == [times[0], times[2]]
    assert hedged["close"].tolist() == pytest.approx([50, 53])


def test_a_flat_hedge_gives_no_beta():
    assert sl.hedge(pair(range(50, 60), [10] * 10), "M", span=3).empty


def test_symbols_that_never_meet_the_hedge_are_named(caplog):
    bars = pair([50, 51], [10, 10])
    late = bars[:2].assign(symbol="B", time=DAYS[:2] + pd.Timedelta("5h"))
    with caplog.at_level(logging.WARNING, "streamlabel"):
        assert len(sl.hedge(pd.concat([bars, late]), "M")) == 2
    assert "no bar of 'B' has the stamp of one of 'M'" in caplog.text
    with pytest.raises(sl.InputError, match="no bar of 'B'"):
        sl.hedge(pd.concat([bars[2:], late]), "M")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"against": "SPY"}, "'SPY' is not among 'A', 'M'"),
        ({"beta": 1, "span": 5}, "not both"),
        ({"beta": float("nan")}, "must be a number"),
        ({"beta": "words"}, "must hold numbers"),
        ({"beta": "huge"}, "infinite in row 1"),
        ({"beta": "absent"}, "absent"),
        ({"span": 1}, "span: must be"),
        ({"horizon": 5}, "hedge has no 'horizon'"),
    ],
)
def test_mistakes_are_named(arguments, message):
    bars = pair([50, 51], [10, 10], words=list("abcd"), huge=[1, np.inf, 1, 1])
    with pytest.raises(sl.StreamlabelError, match=message):
        sl.hedge(bars, **{"against": "M"} | arguments)


def long_pair():
    closes = pd.DataFrame({"A": np.arange(50.0, 56), "SPY": np.arange(400.0, 406)}, DAYS[:6])
    return closes.rename_axis("time").reset_index().melt("time", None, "symbol", "close")


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table, lambda own: own["close"]])
def test_the_hedge_is_a_symbol_and_no_table(kind):
    with pytest.raises(sl.InputError, match="against: must be the hedge's symbol"):
        sl.hedge(long_pair(), kind(long_pair()))


def test_a_session_that_leaves_no_bars_is_named():
    with pytest.raises(sl.InputError, match="daily bars need no session"):
        sl.hedge(long_pair(), "SPY", session="XNYS")


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas])
def test_each_bar_keeps_its_side(kind):
    bars = kind(long_pair().assign(side=[1, -1, -1, 1, -1, 1] + [1] * 6))
    found = sl.label(sl.hedge(bars, "SPY"), volatility=0.01, horizon=1)
    assert list(found["side"]) == [1, -1, -1, 1, -1]
