"""Each finding: where it is made, where it is not, and that every door shows the same."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlabel as sl
from streamlabel import charts
from streamlabel.cli.main import main
from streamlabel.files.bars import History, until_settled
from streamlabel.files.labelling import Labelling
from streamlabel.findings.kinds import KINDS
from tests.markets import untidy_case
from tests.pages import read_page
from tests.test_project import ROOT

PRICES = ["open", "high", "low", "close"]
NEW_YORK = "America/New_York"


def walk(time, symbol="A", seed=0, step=0.01):
    rng = np.random.default_rng(seed)
    close = 30 * np.exp(rng.normal(0, step, len(time)).cumsum())
    first = np.r_[30, close][:-1]
    high = np.maximum(first, close) * (1 + rng.exponential(step / 3, len(time)))
    low = np.minimum(first, close) * (1 - rng.exponential(step / 3, len(time)))
    prices = dict(zip(PRICES, (first, high, low, close), strict=True))
    return pd.DataFrame({"symbol": symbol, "time": time, **prices, "volume": 1000.0})


def daily(size=300, symbol="A", seed=0):
    return walk(pd.bdate_range("2020-01-01", periods=size, tz="UTC"), symbol, seed)


def minutes(first="09:30", last="15:59"):
    time = pd.date_range("2024-03-04", "2024-03-07 23:59", freq="min", tz=NEW_YORK)
    return walk(time[time.indexer_between_time(first, last)], step=0.0005)


def scaled(bars, rows, factor, columns=PRICES):
    bars.loc[rows, columns] *= factor
    return bars


def crashed(bars, row, factor):
    scaled(bars, row, factor, ["low", "close"])
    return scaled(bars, slice(row + 1, None), factor)


def filled(bars, first, count):
    rows = range(first, first + count)
    bars.loc[rows, PRICES] = bars["close"][first - 1]
    bars.loc[rows, "volume"] = 0
    return bars


def kinds(bars, **rules):
    return sl.check(bars, **rules)["kind"].tolist()


@pytest.mark.parametrize(
    ("bars", "kind", "row"),
    [
        (scaled(daily(), 100, 0.01), "misprint", 100),
        (scaled(daily(), 100, 0.01, "low"), "misprint", 100),
        (scaled(daily(), 299, 100), "far_last_bar", 299),
        (scaled(daily(), 100, 1.7, "high"), "far_print", 100),
        (scaled(daily(), 100, 0.4), "far_print", 100),
        (scaled(daily(), slice(100, None), 0.5), "large_move", 100),
        (scaled(daily(), slice(100, None), 0.1), "large_move", 100),
        (scaled(daily(), slice(1, None), 100), "large_move", 1),
        (crashed(daily(), 100, 0.1), "large_move", 100),
        (daily().drop(range(100, 200)), "long_pause", 200),
        (filled(daily(), 100, 10), "flat_bars", 100),
        (scaled(daily(), 100, 1.06, "open"), "outside_range", 100),
        (scaled(scaled(daily(), 299, 0), 299, 0, "volume"), "zero_end", 299),
        (pd.concat([daily(), daily(200, "B")], ignore_index=True), "early_end", 499),
    ],
)
def test_an_odd_bar_is_named(bars, kind, row):
    [found] = sl.check(bars).itertuples()
    assert found.kind == kind
    assert (found.symbols, found.stamps) == ([bars["symbol"][row]], [bars["time"][row]])
    assert found.cases == 1


def test_the_remedies_leave_nothing_to_find():
    split = scaled(daily(), slice(100, None), 0.5)
    assert kinds(split.assign(split=np.where(split.index == 100, 2, 1))) == []
    delisted = pd.concat([daily(), scaled(daily(200, "B"), 199, 0)], ignore_index=True)
    delisted.loc[499, "volume"] = 0
    assert kinds(delisted) == ["zero_end"]
    assert kinds(delisted.assign(final=delisted.index == 499)) == []
    assert kinds(minutes()) == ["no_session"]
    assert kinds(minutes(), session="XNYS") == []


@pytest.mark.parametrize(("column", "factor"), [("high", 1.04), ("low", 0.97), (PRICES, 1.6)])
def test_the_misprint_that_is_advised_leaves_a_far_print_out(column, factor):
    bars = scaled(minutes(), 100, factor, column)
    [found] = sl.check(bars, session="XNYS").itertuples()
    advised = float(re.search(r"misprint = ([\d.]+)", found.remedy)[1])
    assert advised == pytest.approx(max(factor, 1 / factor), abs=0.003)
    assert kinds(bars, session="XNYS", misprint=advised) == ["misprint"]


def test_a_far_print_counts_only_inside_the_session():
    bars = scaled(minutes("09:30", "16:30"), [389, 405], 1.05, "high")
    assert sl.check(bars, session="XNYS")["stamps"].tolist() == [[bars["time"][389]]]


def test_adjusted_prices_under_differences(tmp_path):
    bars = daily().assign(adj_close=lambda own: own["close"] / 2)
    assert kinds(bars, returns="difference") == ["adjusted_differences"]
    assert kinds(bars) == kinds(bars, returns="difference", adjust=False) == []
    bars.to_csv(tmp_path / "bars.csv", index=False)
    read = sl.read_bars(tmp_path / "bars.csv")
    assert kinds(read, returns="difference") == ["adjusted_differences"]


def test_no_session_tells_of_quiet_hours():
    bars = minutes("06:30", "19:29")
    bars.loc[~bars["time"].isin(minutes()["time"]), "volume"] = 1
    assert "; 54% lie at times of day" in sl.check(bars)["found"].item()
    assert sl.check(bars.drop(columns="volume"))["found"].item().endswith("no session")


@pytest.mark.parametrize("seed", range(6))
def test_the_engine_is_spared_only_bars_of_which_it_says_nothing(seed, monkeypatch):
    bars = dirty_panel(seed).drop(columns=[[], ["open"], PRICES[:3]][seed % 3])
    bars = bars[bars["time"] < "2021-02-01"]
    monkeypatch.setattr("streamlabel.findings.checker._BLOCK", 8)
    expected = sl.check(bars)
    monkeypatch.setattr("streamlabel.findings.prices._may_concern_the_engine", lambda *_: True)
    assert sl.check(bars).equals(expected)


def test_what_is_usual_is_no_finding():
    assert kinds(filled(daily(), 100, 9)) == []
    assert kinds(scaled(daily(), slice(100, None), 0.6)) == []
    assert kinds(pd.concat([daily(), daily(297, "B")])) == []
    assert kinds(daily()["close"].reset_index(drop=True)) == []
    assert kinds(daily(0)) == kinds(daily(1)) == []
    hours = pd.date_range("2024-01-01", periods=2000, freq="h", tz="UTC")
    assert kinds(walk(hours[hours.day_of_week < 5])) == kinds(walk(hours[::4])) == []
    assert kinds(walk(hours[np.random.default_rng(0).random(2000) < 0.4])) == []
    spread = daily().assign(**{name: lambda own, name=name: own[name] - 30 for name in PRICES})
    assert kinds(spread, returns="difference") == []


def test_widths_that_are_prices_among_bars_and_signals():
    bars = daily()
    signals = bars[["symbol", "time"]].assign(side=1, stop=0.95 * bars["close"])[30::5]
    assert kinds(bars, signals=signals[:1].assign(stop=28.5)) == ["widths_are_prices"]
    assert sl.check(bars, signals=signals)["cases"].tolist() == [len(signals)]
    own = bars.assign(stop=0.95 * bars["close"])
    assert kinds(own, fields={"stop": "stop"}) == ["widths_are_prices"]
    cheap = scaled(bars, slice(None), 0.1)
    assert kinds(cheap, signals=signals.assign(stop=3)) == []


def test_settings_that_do_not_suit_the_bars():
    assert kinds(daily(), volatility=20) == ["wide_widths"]
    assert kinds(daily(), volatility=1, profit=0, stop=0) == []
    bars = daily(900)
    labels = sl.label(bars, horizon=400, cost=0.019, columns=["bars", "label", "net"])
    narrow, cost = sl.check(bars, horizon=400, cost=0.019).itertuples()
    assert f"{(labels['bars'] <= 40).mean():.0%} of the windows" in narrow.found
    assert f"the median is {labels['bars'].median():.0f} bars" in narrow.found
    assert cost.cases == (labels["net"][labels["label"] == 1] <= 0).sum()


def test_stamps_that_do_not_suit_the_session():
    assert kinds(minutes("09:31", "16:00"), session="XNYS") == ["stamped"]
    assert kinds(minutes(), session="XNYS", stamped="close") == ["stamped"]
    assert kinds(minutes("09:30", "16:00"), session="XNYS") == []
    local = minutes()
    local["time"] = local["time"].dt.tz_localize(None).dt.tz_localize("UTC")
    [found] = sl.check(local, session="XNYS").itertuples()
    assert (found.kind, found.cases) == ("time_zone", 4 * 300)  # 09:30 to 14:30 of each day
    assert f'tz_localize(None) and then tz_localize("{NEW_YORK}")' in found.remedy
    local["time"] = local["time"].dt.tz_localize(None).dt.tz_localize(NEW_YORK)
    assert kinds(local, session="XNYS") == []


def test_raw_prices_of_a_vendor(tmp_path, capsys):
    bars = walk(pd.bdate_range("2020-01-01", periods=300, tz=NEW_YORK).tz_convert("UTC"))
    bars = scaled(bars, slice(100, None), 2 / 3).rename(columns={"time": "timestamp"})
    bars = bars.assign(trade_count=10, vwap=bars["close"])
    [found] = sl.check(bars).itertuples()
    assert (found.kind, found.stamps) == ("raw_prices", [bars["timestamp"][100]])
    bars.to_csv(tmp_path / "bars.csv", index=False)
    assert main(["check", str(tmp_path / "bars.csv")]) == 0
    assert capsys.readouterr().out.startswith("raw_prices: ")
    assert kinds(sl.read_bars(tmp_path / "bars.csv")) == ["raw_prices"]
    actions = pd.DataFrame({"symbol": "A", "date": [bars["timestamp"][100].date()], "split": 1.5})
    actions.to_csv(tmp_path / "splits.csv", index=False)
    main(["check", str(tmp_path / "bars.csv"), "--actions", str(tmp_path / "splits.csv")])
    assert capsys.readouterr().out == "no findings\n"
    assert kinds(bars.assign(split=np.where(bars.index == 100, 1.5, 1))) == []


@pytest.mark.parametrize(
    ("words", "kind", "place"),
    [
        ("flat_filled.csv", "flat_bars", "2024-04-29 (50.0561)"),
        ("spike_low.csv", "misprint", "2024-04-15 (2.8762)"),
        ("offmarket_print.csv --bars time:1min", "far_print", "15:00:00Z (84.6)"),
        ("offmarket_print.csv --bars time:1min --misprint 1.05", "misprint", "15:00:00Z (84.6)"),
    ],
)
def test_dirty_files(words, kind, place, capsys):
    name, *flags = words.split()
    assert main(["check", str(ROOT / "tests/files/dirty" / name), *flags]) == 0
    [line] = capsys.readouterr().out.splitlines()
    assert line.startswith(kind)
    assert place in line


def test_the_table_is_of_the_bars_library_and_clock():
    bars = scaled(minutes(), 100, 100)
    found = sl.check(pl.from_pandas(bars), session="XNYS")
    assert found["stamps"].to_list() == [[bars["time"][100]]]
    assert found["stamps"].dtype.inner.time_zone == NEW_YORK
    assert sl.check(pl.from_pandas(daily())).schema["kind"] == pl.String
    assert sl.check(bars["close"])["stamps"].tolist() == [[100]]


def dirty_panel(seed):
    rng, frames = np.random.default_rng(seed), []
    for number, size in enumerate([700, 30, 650]):
        bars = daily(size, f"<b>{number}", seed + number)
        for row in rng.choice(range(1, size - 13), size // 25, replace=False):
            kind = rng.integers(5)
            if kind == 0:
                filled(bars, row, rng.integers(8, 13))
            elif kind == 1:
                scaled(bars, slice(row, None), rng.choice([0.4, 2.5]))
            else:
                scaled(bars, row, [100, 0.5, 0][kind - 2])
        frames.append(bars.drop(range(300, 400), errors="ignore"))
    return pd.concat(frames).sort_values("time", kind="stable", ignore_index=True)


@pytest.mark.parametrize("seed", range(6))
def test_chunks_and_pieces_of_a_file_give_the_findings_of_the_whole(seed, tmp_path):
    bars, config = dirty_panel(seed), sl.Config(horizon=[300, "400D"][seed % 2], cost=0.05)
    bars.to_parquet(tmp_path / "bars.parquet")
    expected = sl.check(bars, config)
    assert {"misprint", "far_print", "flat_bars", "long_pause"} <= set(expected["kind"])
    with History(tmp_path / "bars.parquet", chunk_rows=[7, 50, 500][seed % 3]) as history:
        labelling = Labelling(history, config, None)
        until_settled(lambda: list(labelling.tables()))
    found = pd.DataFrame(labelling.checker.findings())
    expected["stamps"] = [[stamp.value for stamp in own] for own in expected["stamps"]]
    assert found.to_dict("records") == expected.to_dict("records")


@pytest.mark.parametrize("block", [5, 64])
def test_blocks_give_the_findings_of_the_whole(block, monkeypatch):
    bars = dirty_panel(block)
    bars = bars[bars["time"] < "2021-02-01"]  # before the long pauses
    expected = sl.check(bars)
    assert len(expected) > 3
    monkeypatch.setattr("streamlabel.findings.checker._BLOCK", block)
    assert sl.check(bars).equals(expected)


def test_both_commands_and_the_report_say_the_same(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(charts, "chart_library", lambda: b"")
    path, page = str(tmp_path / "bars.csv"), tmp_path / "r.html"
    dirty_panel(0).to_csv(path, index=False)
    assert main(["check", path]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(":")[0] for line in lines] == kinds(sl.read_bars(path))
    assert main(["label", path, "-o", str(tmp_path / "labels.csv")]) == 0
    assert capsys.readouterr().err.splitlines()[1:] == lines
    assert main(["report", path, "-o", str(page)]) == 0
    assert read_page(page)["findings"] == lines


@pytest.mark.parametrize("seed", range(20))
def test_it_takes_whatever_label_takes(seed):
    config, bars = untidy_case(seed)
    assert set(kinds(bars, config=config)) <= KINDS.keys() - {"flat_bars"}


def test_the_manual_lists_every_kind():
    manual = (ROOT / "docs/check.md").read_text(encoding="utf-8")
    assert [kind for kind in KINDS if f"`{kind}`" not in manual] == []


@pytest.mark.parametrize("name", ["aapl_daily.csv", "spy_daily.csv", "us_stocks_daily.parquet"])
def test_clean_daily_bars_give_none(name, market_data):
    assert kinds(sl.read_bars(market_data / name)) == []


def test_real_minutes(market_data):
    bitcoin = sl.read_bars(market_data / "btc_perp_1m.csv")
    assert "the median is 4m" in sl.check(bitcoin, horizon="1D")["found"].item()
    assert sl.check(bitcoin, cost=0.002)["found"].item().startswith("79% ")
    assert "no_session" in kinds(sl.read_bars(market_data / "spy_1m.csv"))
