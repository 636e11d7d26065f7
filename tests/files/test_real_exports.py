"""Files as vendors and their users really saved them."""

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl


def test_every_export_gives_its_known_bars(market_data):
    known = pd.read_csv(market_data / "expected.tsv", sep="\t")
    assert len(known) >= 20
    for file, count, symbols, first, last, mean in known.itertuples(index=False):
        bars = sl.read_bars(market_data / file)
        assert (len(bars), bars.symbol.nunique()) == (count, symbols), file
        assert bars.time.is_monotonic_increasing, file
        assert list(bars.time.iloc[[0, -1]]) == list(pd.to_datetime([first, last], utc=True)), file
        assert bars.close.mean() == pytest.approx(mean, rel=1e-8), file


def test_epochs_that_fit_no_unit_are_refused(market_data):
    with pytest.raises(sl.InputError, match=r"17digit\.csv, line 2.*fits no unit"):
        sl.read_bars(market_data / "formats/polygon_stocks_minute_17digit.csv")


def test_foreign_names_are_listed_until_mapped(market_data):
    path = market_data / "formats/infomoney_ptbr.csv"
    with pytest.raises(sl.InputError, match=r"'FECHAMENTO', 'VARIAÇÃO'.*--map"):
        sl.read_bars(path)
    bars = sl.read_bars(path, fields={"time": "DATA", "close": "FECHAMENTO", "low": "MÍNIMO"})
    assert len(bars) == 450
    assert list(bars.iloc[-1][["close", "low", "volume"]]) == [26.58, 26.47, 262_260_000]
    assert bars.time.iloc[0] == pd.Timestamp("2019-01-02", tz="UTC")


@pytest.mark.parametrize("name", ["ticks_es_trades.csv", "ticks_bitstamp_trades.csv"])
def test_trades_become_bars_only_on_request(market_data, name):
    with pytest.raises(sl.InputError, match=r"trades, not bars.*--bars"):
        sl.read_bars(market_data / "formats" / name)
    assert len(sl.read_bars(market_data / "formats" / name, bars="tick:100")) == 30


def test_a_split_is_no_crash_whether_adjusted_or_raw(market_data):
    path = market_data / "formats/wiki_orcl_2000_two_splits.csv"
    adjusted, raw = sl.read_bars(path), sl.read_bars(path, adjust=False)
    assert "split" not in adjusted
    assert (raw.split == 2).sum() == 2
    one, other = sl.label(adjusted), sl.label(raw)
    assert np.array_equal(one.label, other.label)
    assert one.ret.min() > -0.3
