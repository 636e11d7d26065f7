"""A table means the same in a frame as in a file."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import streamlabel as sl
from tests.markets import FIXED, assert_identical, closes, random_bars

ONE = random_bars(5, symbols=["A"]).drop(columns=["symbol", "side"])
ONE["time"] = pd.bdate_range("2020-01-01", periods=len(ONE), tz="UTC")
EXPECTED = sl.label(ONE)
ROWS = np.arange(len(ONE))


def through_a_frame(bars, folder, **options):
    return sl.label(bars, **options)


def through_arrow(bars, folder, **options):
    return sl.label(pa.Table.from_pandas(bars), **options).to_pandas()


def through_a_file(bars, folder, **options):
    bars.to_csv(folder / "asset.csv", index=False)
    reading = {name: options.pop(name) for name in ("fields", "adjust") if name in options}
    bars = sl.read_bars(folder / "asset.csv", features=options.get("features"), **reading)
    return sl.label(bars, **options)


@pytest.fixture(params=[through_a_frame, through_arrow, through_a_file])
def label(request, tmp_path):
    return lambda bars, **options: request.param(bars, tmp_path, **options)


def comparable(labels):
    """A frame keeps its own times and has no file to be named after."""
    times = {name: pd.to_datetime(labels[name], utc=True) for name in ("start", "end")}
    labels = labels.assign(**times)
    return labels.drop(columns="symbol") if labels["symbol"].nunique() == 1 else labels


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.slow
def test_every_real_export_gives_the_files_labels_or_is_refused(market_data, adjust):
    readers = {
        "pandas": lambda path: pd.read_csv(path, float_precision="round_trip"),
        "arrow": pyarrow.csv.read_csv,
    }
    labelled = {name: set() for name in readers}
    for path in (market_data / "formats").iterdir():
        for name, read in readers.items():
            try:
                frame = read(path)
            except ValueError:
                continue
            try:
                found = sl.label(frame, adjust=adjust, **FIXED)
            except sl.InputError:
                continue
            if "17digit" in path.name:  # whole numbers come back as they are, in no unit
                continue
            expected = sl.label(sl.read_bars(path, adjust=adjust), **FIXED)
            found = found if name == "pandas" else found.to_pandas()
            assert_identical(comparable(found), comparable(expected))
            labelled[name].add(path.stem)
    for stems in labelled.values():
        assert stems >= {"long_multisymbol_wiki", "wiki_orcl_2000_two_splits", "wide_closes_panel"}
        assert stems >= {"alpaca", "dollar_bars_duplicate_ts", "polygon_options_minute_ns"}


@pytest.mark.parametrize(
    "header",
    ["Date O H L C", "t o h l c", "Datum Eröffn. Hoch Tief Zuletzt", "when open High LOW Price"],
)
def test_one_bar_under_other_names(label, header):
    assert_identical(label(ONE.set_axis(header.split(), axis=1)), EXPECTED)


@pytest.mark.parametrize(
    "bars",
    [
        ONE[["time", "low", "high"]].set_axis(["time", "bid", "spread"], axis=1),
        ONE.assign(close=ONE["close"].mask(ROWS == 7, ONE["high"])).set_axis(
            ["Tid", "Start", "Topp", "Bunn", "Slutt"], axis=1
        ),
    ],
)
def test_the_parts_of_a_quote_or_bar_are_not_symbols(label, bars):
    with pytest.raises(sl.InputError, match="no close column"):
        label(bars)


@pytest.mark.parametrize("rows", [3, 30, 300])
def test_stocks_that_keep_their_ranks_are_no_bar(label, rows):
    walks = np.random.default_rng(1).normal(0, 0.003, (rows, 4)).cumsum(axis=0)
    prices = np.exp(walks - walks[1]) * [110, 101, 100, 90]
    bars = pd.DataFrame(prices, columns=["ALV.DE", "BAS.DE", "BMW.DE", "SAP.DE"])
    bars = bars.assign(time=ONE["time"][:rows])
    assert label(bars, volatility=0.001, horizon=1)["symbol"].nunique() == 4


def test_tickers_may_have_the_names_of_a_quote_a_price_and_a_time(label):
    panel = {name: ONE["close"] * n for n, name in enumerate(["BID", "PX", "TIME"], 1)}
    assert set(label(pd.DataFrame({"Date": ONE["time"], **panel}))["symbol"]) == set(panel)


def test_trades_are_not_bars(label):
    trades = ONE[["time", "close"]].rename(columns={"close": "price"}).assign(size=1)
    with pytest.raises(sl.InputError, match="trades, not bars"):
        label(trades)
    assert len(label(trades, fields={"close": "price"})) > 0


def test_fields_name_the_columns(label):
    bars = ONE.set_axis(["a", "b", "c", "d", "px"], axis=1).assign(close=1.0, when=ONE["time"][0])
    fields = {"time": "a", "open": "B", "high": "c", "low": 4, "close": "px"}
    assert_identical(label(bars, fields=fields), EXPECTED)
    with pytest.raises(sl.InputError, match="no column 'last'"):
        label(bars, fields={"close": "last"})
    with pytest.raises(sl.ConfigError, match="'clsoe' is not one of the fields"):
        label(bars, fields={"clsoe": "px"})


def test_flattened_columns_are_symbols_with_their_ranges(label):
    long = random_bars(3).drop(columns="side")
    wide = long.pivot(index="time", columns="symbol")
    wide.columns = [f"{field.title()}_{symbol}" for field, symbol in wide.columns]
    assert_identical(label(wide.reset_index()), sl.label(long))


def test_adjusted_prices_count_unless_raw_ones_are_asked_for(label):
    before = np.where(ROWS < 150, 4.0, 1.0)
    raw = ONE.assign(**{name: ONE[name] * before for name in ("open", "high", "low", "close")})
    bars = raw.assign(**{"Adj Close": ONE["close"], "Split Ratio": np.where(ROWS == 150, 4, 0)})
    assert_identical(label(bars), EXPECTED)
    assert_identical(label(bars, features=["Split Ratio"]), EXPECTED)
    unadjusted = label(bars, adjust=False)
    assert unadjusted["entry"][0] == 4 * EXPECTED["entry"][0]
    assert unadjusted["outcome"].tolist() == EXPECTED["outcome"].tolist()
    bars.loc[7, "Adj Close"] = np.nan
    with pytest.raises(sl.InputError, match=r"(row 7|line 9).*no adjusted close"):
        label(bars)


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("split", ROWS // 60),
        ("split", ROWS % 3),
        ("split", np.random.default_rng(0).integers(1, 6, len(ONE))),
        ("split", np.where(ROWS < 200, "train", "test")),
        ("dividend", np.full(len(ONE), 0.025)),
        ("dividend", ROWS % 63 == 0),
        ("side", ROWS // 60),
        ("side", np.where(ROWS < 200, "left", "right")),
        ("profit", np.sin(ROWS)),
    ],
)
def test_a_column_that_is_plainly_not_its_namesake(label, field, values):
    bars = ONE.assign(**{field: values})
    with pytest.raises(sl.InputError, match=f"--map {field}= "):
        label(bars)
    assert_identical(label(bars, fields={field: None}), EXPECTED)
    renamed = bars.rename(columns={field: field.title()})
    carried = label(renamed, features=[field.title()], fields={field: None})
    assert_identical(carried, EXPECTED)
    assert carried[field.title()].tolist() == values[sl.label(ONE, columns="row")["row"]].tolist()


def test_a_feature_named_split_is_the_split_too(label):
    halved = ONE[["time", "close"]].assign(close=ONE["close"] / np.where(ROWS < 150, 1, 2))
    labels = label(halved.assign(split=np.where(ROWS == 150, 2.0, 1.0)), features=["split"])
    assert labels["ret"].tolist() == pytest.approx(sl.label(ONE[["time", "close"]])["ret"].tolist())


@pytest.mark.parametrize(("term", "own"), [("profit", 1), ("stop", 0), ("horizon", 2)])
def test_a_windows_own_terms_count_only_on_request(label, term, own):
    bars = ONE.assign(**{term: own})
    with pytest.raises(sl.InputError, match=f"--map {term}={term}.*--features"):
        label(bars)
    overridden = sl.label(ONE, **{term: own})
    assert not overridden["ret"].equals(EXPECTED["ret"])
    assert_identical(label(bars, fields={term: term}), overridden)
    assert_identical(label(bars.assign(side=1), events="signal"), overridden)
    assert_identical(label(bars, features=[term]), EXPECTED)
    assert_identical(label(bars.assign(side=1), events="signal", features=[term]), EXPECTED)
    assert_identical(label(bars, fields={term: None}), EXPECTED)


def test_frequent_dividends_are_real(label):
    weekly = ONE.assign(dividend=np.where(ROWS % 5 == 0, 0.01, 0))
    assert not label(weekly)["ret"].equals(EXPECTED["ret"])
    monthly = closes(*ONE["close"][:40], dividend=0.25)
    monthly["time"] = pd.date_range("2020", periods=40, freq="MS", tz="UTC")
    assert len(label(monthly)) > 0


def test_a_daily_dividend_counts_once_it_is_confirmed():
    labels = sl.label(ONE.assign(dividend=0.01), fields={"dividend": "dividend"})
    assert not labels["ret"].equals(EXPECTED["ret"])


def test_sides_in_words(label):
    side = np.where(ROWS % 2, 1, -1)
    words = ONE.assign(side=np.where(side == 1, "Buy", "SHORT"))
    assert_identical(label(words), sl.label(ONE.assign(side=side)))


def test_a_day_and_its_time_in_digits_are_not_mistaken():
    with pytest.raises(sl.InputError, match="join the date"):
        sl.label(closes(1, 2).assign(date=20240305, time=[93000, 93100]))
