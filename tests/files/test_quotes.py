"""Bids and asks in frames and files: their names, their cleaning, and bars built from ticks."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.client.history import as_bars
from streamlabel.files.bars import History
from streamlabel.names import PRICES, resolve_keys
from streamlabel.schema import QUOTES
from tests.files.files import in_chunks
from tests.markets import random_bars

HERE = Path(__file__).parent
TRADED = random_bars(3, 80, "A").drop(columns=["symbol", "side"]).round(dict.fromkeys(PRICES, 3))
SPREADS = np.random.default_rng(0).integers(1, 30, len(TRADED)) / 100
QUOTED = TRADED[["time"]].assign(
    **{f"bid_{name}": TRADED[name] for name in PRICES},
    **{f"ask_{name}": (TRADED[name] + SPREADS).round(3) for name in PRICES},
)
CLOSES = QUOTED[["time", "bid_close", "ask_close"]]
LONE = CLOSES.set_axis(["time", "bid", "ask"], axis=1)


def labels(bars, **options):
    found = sl.label(bars, columns=["bars", "entry", "exit", "ret"], **options)
    assert len(found) > 20
    return np.column_stack([found[name] for name in ("bars", "entry", "exit", "ret")])


@pytest.fixture
def alike(tmp_path):
    """As a frame, in Polars, through `read_bars`, and through a file of that result."""

    def check(bars, expected, rtol=0, **options):
        bars.to_csv(tmp_path / "a.csv", index=False)
        read = sl.read_bars(tmp_path / "a.csv", **options)
        read.to_csv(tmp_path / "b.csv", index=False)
        found = [labels(bars, **options), labels(pl.from_pandas(bars), **options), labels(read)]
        for own in (*found, labels(sl.read_bars(tmp_path / "b.csv"))):
            np.testing.assert_allclose(own, labels(expected), rtol=rtol, atol=rtol)

    return check


@pytest.mark.parametrize(
    "spell",
    [
        lambda side, price: f"{side.title()}{price.title()}",
        lambda side, price: f"{side}_{price[0]}",
        lambda side, price: f"{side}.{price[0]}",
        lambda side, price: f"{price}{side.title()}",
    ],
)
def test_vendors_names(alike, spell):
    alike(QUOTED.rename(columns={name: spell(*name.split("_")) for name in QUOTES}), QUOTED)


def test_a_long_enters_at_the_ask():
    found = sl.label(LONE, volatility=0.01, horizon=1)
    assert found["entry"].tolist() == LONE["ask"][:-1].tolist()
    assert found["exit"].tolist() == LONE["bid"][1:].tolist()


def test_a_plain_bid_and_ask_count_alone_or_on_request(alike):
    beside = TRADED[["time", "close"]].assign(bid=LONE["bid"], ask=LONE["ask"])
    alike(LONE, CLOSES)
    alike(beside, beside[["time", "close"]])
    alike(beside, CLOSES, fields={"bid": "bid", "ask": "ask"})
    alike(LONE.set_axis(["time", "x", "y"], axis=1), CLOSES, fields={"bid": "x", "ask": "y"})
    assert "bid_close" not in resolve_keys(("time", "close", "bid", "ask"))
    assert resolve_keys(("time", "bid", "ask"))["bid_close"] == "bid"


def test_quotes_can_be_left_out_or_one_side_taken(alike):
    both = TRADED.merge(QUOTED)
    alike(both, QUOTED)
    alike(both, TRADED, fields={"bid": None})
    alike(QUOTED, TRADED, fields={name: f"bid_{name}" for name in PRICES})
    alike(QUOTED, TRADED, fields={f"bid_{name}": name for name in PRICES})
    alike(LONE, TRADED[["time", "close"]], fields={"bid": "close"})


def test_one_sides_close_goes_with_that_sides_range(alike, tmp_path):
    QUOTED.to_csv(tmp_path / "quotes.csv", index=False)
    read = sl.read_bars(tmp_path / "quotes.csv")
    for bars in (QUOTED, read):
        alike(bars, TRADED, fields={"close": "bid_close"})
    closes = read.drop(columns=["bid_open", "bid_high", "bid_low"])
    alike(closes, TRADED[["time", "close"]], fields={"close": "bid_close"})


@pytest.mark.parametrize("field", ["bid", "ask"])
@pytest.mark.parametrize("bars", [LONE, QUOTED, LONE.rename(columns=str.upper)])
def test_quotes_that_are_left_out_are_no_symbols(tmp_path, bars, field):
    bars.to_csv(tmp_path / "a.csv", index=False)
    for read, source in ((sl.label, bars), (sl.read_bars, tmp_path / "a.csv")):
        with pytest.raises(sl.InputError, match="without its quotes it has no prices"):
            read(source, fields={field: None})


def test_check_tells_swapped_sides_from_a_few_crossed_quotes():
    swapped = CLOSES.set_axis(["time", "ask_close", "bid_close"], axis=1)
    crossed = pd.concat([CLOSES[:60], swapped[60:]])
    found = sl.check(pd.concat([crossed.assign(symbol="A"), swapped.assign(symbol="B")]))
    assert found.set_index("kind").loc["swapped_quotes", "symbols"] == ["B"]


def test_sides_as_a_level_of_the_columns():
    levels = QUOTED.set_index("time")
    levels.columns = pd.MultiIndex.from_tuples([tuple(name.split("_")) for name in levels])
    for bars in (levels, levels.swaplevel(axis=1), levels.reset_index()):
        np.testing.assert_array_equal(labels(bars), labels(QUOTED))


@pytest.mark.parametrize("tickers", [["AA", "ASK", "BID", "KO"], ["ASK", "BID", "XOM"]])
def test_bid_and_ask_among_tickers_are_not_taken_in_silence(tickers):
    panel = pd.DataFrame(dict.fromkeys(tickers, TRADED["close"]))
    with pytest.raises(sl.InputError, match="--map bid=BID or --map bid="):
        sl.label(panel)
    assert sl.label(panel, fields={"bid": None})["symbol"].nunique() == len(tickers)


def test_oandas_reply(tmp_path):
    candles = [
        {"complete": number < len(QUOTED) - 1, "time": row["time"].isoformat()}
        | {s: {name[0]: str(row[f"{s}_{name}"]) for name in PRICES} for s in ("bid", "ask")}
        for number, row in QUOTED.iterrows()
    ]
    (tmp_path / "a.json").write_text(json.dumps({"instrument": "EUR_USD", "candles": candles}))
    pd.testing.assert_frame_equal(
        sl.read_bars(tmp_path / "a.json")[list(QUOTES)], QUOTED[list(QUOTES)][:-1]
    )


@pytest.mark.parametrize("nest", [lambda prices: {"mid": prices}, lambda prices: prices])
def test_oandas_unfinished_candle_of_means(tmp_path, nest):
    candles = [
        {"complete": number < 3, "time": row["time"].isoformat()}
        | nest({name[0]: str(row[name]) for name in PRICES})
        for number, row in TRADED[:4].iterrows()
    ]
    (tmp_path / "a.json").write_text(json.dumps({"candles": candles}))
    read = sl.read_bars(tmp_path / "a.json")
    pd.testing.assert_frame_equal(read[list(PRICES)], TRADED[list(PRICES)][:3])


def untidy():
    """With zeros, a lacking side and a revised row; and the same bars without them."""
    bars, tidy = QUOTED.copy(), QUOTED.copy()
    bars.loc[30, list(QUOTES)] = 0
    bars.loc[35, "bid_close"] = 0
    bars.loc[40, "ask_close"] = np.nan
    bars.loc[50, list(QUOTES[:3])] = 0
    tidy.loc[50, list(QUOTES[:3])] = np.nan
    early = QUOTED[60:61].copy()
    for side in ("bid", "ask"):
        early[[f"{side}_{name}" for name in PRICES[1:]]] = early[f"{side}_open"].item()
    return pd.concat([bars[:60], early, bars[60:]], ignore_index=True), tidy.drop([30, 35, 40])


def test_zeros_lacking_sides_and_revised_rows(alike):
    alike(*untidy())


def test_a_last_bid_of_0_is_not_lost_in_silence():
    bars = CLOSES.copy()
    bars.loc[len(bars) - 1, "bid_close"] = 0
    with pytest.raises(sl.BarError, match="total loss"):
        sl.label(bars)
    assert sl.label(bars.assign(final=bars["bid_close"] == 0))["ret"].iloc[-1] == -1


def test_one_side_is_not_enough():
    with pytest.raises(sl.InputError, match="quotes need both sides"):
        sl.label(TRADED.assign(x=1), fields={"bid": "x"})


def test_replay_sends_the_quotes():
    labeler = sl.Labeler()
    bars = [bar for some in as_bars(LONE) for bar in some]
    found = [label for bar in bars for label in labeler.update(**bar._asdict())]
    assert [label.ret for label in sorted(found, key=lambda own: own.start)] == list(
        labels(CLOSES)[:, 3]
    )


def test_the_command_in_chunks_and_check(tmp_path):
    bars, tidy = untidy()
    bars.to_csv(tmp_path / "a.csv", index=False)
    assert main(["label", str(tmp_path / "a.csv"), "-o", str(tmp_path / "out.parquet")]) == 0
    assert pd.read_parquet(tmp_path / "out.parquet")["ret"].tolist() == list(labels(tidy)[:, 3])
    labeler = sl.Labeler()
    with History(tmp_path / "a.csv", chunk_rows=7) as history:
        found = [labeler.update_many(table).to_pandas() for table in history.in_time_order()]
    assert pd.concat(found).sort_values("start")["ret"].tolist() == list(labels(tidy)[:, 3])
    with History(tmp_path / "a.csv", chunk_rows=7) as history:  # a symbol larger than memory
        assert list(in_chunks(history, sl.Config())["ret"]) == list(labels(tidy)[:, 3])
    bars.loc[20, ["bid_high", "ask_high"]] *= 100
    assert "misprint" in sl.check(bars)["kind"].tolist()


def test_an_adjusted_close_scales_the_quotes_as_it_does_the_close(alike):
    factor = np.where(TRADED.index < 40, 2.0, 1.0)
    raw = TRADED.merge(QUOTED).assign(adj_close=TRADED["close"])
    raw[[*PRICES, *QUOTES]] = raw[[*PRICES, *QUOTES]].mul(factor, axis=0)
    alike(raw, QUOTED, rtol=1e-12)
    with pytest.raises(sl.InputError, match="no close to put the quotes on its basis"):
        sl.label(raw.drop(columns=list(PRICES)))


def test_hedge_takes_the_means():
    bars, tidy = untidy()
    means = (tidy["bid_close"] + tidy["ask_close"]) / 2
    zeros = bars.drop(60)  # with no revised row to have the table mended
    both = pd.concat([zeros.assign(symbol="A"), QUOTED.assign(symbol="B")])
    np.testing.assert_allclose(sl.hedge(both, "B", 0)["close"], means)
    assert sl.label_trends(zeros).equals(sl.label_trends(tidy))


def ticks():
    rng = np.random.default_rng(1)
    bids = 100 + rng.integers(-2, 3, 900).cumsum() / 4
    seconds = pd.to_timedelta(rng.integers(0, 9, 900).cumsum(), "s")
    return pd.DataFrame(
        {
            "symbol": rng.choice(list("ABC"), 900),
            "time": pd.Timestamp("2024-03-04", tz="UTC") + seconds,
            "bid": np.where(rng.random(900) < 0.2, np.nan, bids),
            "ask": bids + rng.integers(0, 5, 900) / 4,
        }
    )


@pytest.mark.parametrize("spec", ["time:1min", "tick:7"])
def test_ticks_build_each_sides_own_bars(tmp_path, spec):
    given = ticks()
    filled = given.assign(bid=given.groupby("symbol")["bid"].ffill()).dropna()
    number = filled.groupby("symbol").cumcount() // 7
    groups = filled.groupby(["symbol", number if spec == "tick:7" else filled.time.dt.floor("min")])
    expected = groups[["bid", "ask"]].ohlc()
    is_last = ~expected.index.get_level_values(0).duplicated(keep="last")
    expected = expected[groups.size() == 7 if spec == "tick:7" else ~is_last]

    given.to_csv(tmp_path / "a.csv", index=False)
    found = [sl.build_bars(given, spec), sl.read_bars(tmp_path / "a.csv", bars=spec)]
    with History(tmp_path / "a.csv", bars=spec, chunk_rows=11) as history:
        found.append(history.frame())
    for bars in found:
        np.testing.assert_array_equal(bars.sort_values(["symbol", "seq"])[list(QUOTES)], expected)
        np.testing.assert_array_equal(labels(bars), labels(found[0]))


@pytest.mark.parametrize("spec", ["time:1min", "tick:7"])
@pytest.mark.parametrize("sides", [["bid", "ask"], ["price"]])
def test_a_tick_of_0_has_no_price_but_in_differences(tmp_path, spec, sides):
    given = ticks().assign(price=lambda own: own["ask"])[["symbol", "time", *sides]]
    given.loc[100::9, sides[0]] = 0
    given.loc[100::12, sides[-1]] = 0
    tidy = given.replace(0, np.nan).dropna(subset=sides, how="all")
    given.to_csv(path := tmp_path / "a.csv", index=False)

    def lows(**options):
        built = sl.build_bars(given, spec, **options), sl.read_bars(path, bars=spec, **options)
        return [bars.sort_values(["symbol", "seq"])[["low", "trades"]] for bars in built]

    expected = sl.build_bars(tidy, spec).sort_values(["symbol", "seq"])[["low", "trades"]]
    for found in lows():
        np.testing.assert_array_equal(found, expected)
    assert [found["low"].min() for found in lows(returns="difference")] == [0, 0]
    out = tmp_path / "out.parquet"
    command = ["label", str(path), "--bars", spec, "--returns", "difference", "-o", str(out)]
    assert main([*command, "--volatility", "1"]) == 0
    bars = sl.build_bars(given, spec, returns="difference")
    expected = sl.label(bars, returns="difference", volatility=1)
    assert pd.read_parquet(out)["ret"].tolist() == expected["ret"].tolist()


@pytest.mark.parametrize("last", [np.nan, 0.0])
def test_metatraders_ticks(tmp_path, last):
    given = ticks().query("symbol == 'A'").drop(columns="symbol")
    given.loc[given["bid"].notna() & (given.index % 3 == 1), "ask"] = np.nan
    export = given.assign(last=last, volume=last, flags=6)
    day, clock = (given["time"].dt.strftime(form) for form in ("%Y.%m.%d", "%H:%M:%S.000"))
    written = export.assign(time=clock).rename(columns=lambda name: f"<{name.upper()}>")
    written.insert(0, "<DATE>", day)
    written.to_csv(path := tmp_path / "a.csv", sep="\t", index=False)
    with pytest.raises(sl.InputError, match="it holds ticks"):
        sl.read_bars(path)
    expected = sl.build_bars(given, "time:1min")[list(QUOTES)]
    for bars in (sl.read_bars(path, bars="time:1min"), sl.build_bars(export, "time:1min")):
        pd.testing.assert_frame_equal(bars[list(QUOTES)], expected)


def test_a_bad_tick_is_named_by_its_row():
    given = ticks()
    given.loc[:9, "bid"] = np.nan
    given.loc[500, "ask"] = np.inf
    with pytest.raises(sl.BarError, match="row 500"):
        sl.build_bars(given, "tick:5")


def test_ticks_are_refused_with_advice_that_works():
    lone, beside = HERE / "untidy/bid_ask.csv", HERE / "dirty/quotes_taken_for_range.csv"
    for read in (sl.read_bars, lambda path: sl.label(pd.read_csv(path))):
        with pytest.raises(sl.InputError, match=r"build bars of quotes .* --map bid='bid'"):
            read(lone)
        with pytest.raises(sl.InputError, match=r"--bars .* --map bid=COLUMN,ask=COLUMN"):
            read(beside)
    assert sl.read_bars(lone, bars="time:1min")["ask_close"][0] == 50.02
    assert len(sl.read_bars(lone, fields={"bid": "bid"})) == 5
    built = sl.read_bars(beside, bars="tick:2", fields={"bid": "BP1", "ask": "SP1"})
    assert built.loc[0, ["bid_open", "ask_open", "volume"]].tolist() == [20.01, 20.02, 48]
    with pytest.raises(sl.InputError, match="these files hold both"):
        sl.read_bars([lone, beside], bars="tick:2")


def test_gbpusd_is_one_symbol(market_data):
    bars = sl.read_bars(market_data / "gbpusd_quotes_1m.csv")
    assert (len(bars), bars["symbol"].nunique()) == (8000, 1)
    assert (bars["bid_close"] > bars["ask_close"]).sum() == 67


@pytest.mark.parametrize(("lacking", "other"), [("bid_close", "ask"), ("ask_close", "bid")])
def test_both_sides_need_their_closes(lacking, other):
    bars = QUOTED.drop(columns=lacking)
    with pytest.raises(sl.InputError, match=f"no {lacking}"):
        sl.label(bars)
    one_side = QUOTED.rename(columns={f"{other}_{name}": name for name in PRICES})
    expected = sl.label(one_side[["time", *PRICES]])
    assert sl.label(bars, fields={"close": f"{other}_close"}).equals(expected)
