"""The kernel against brute force, and every in-process interface against every other."""

import os
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.engine import pieces
from streamlabel.kernel.layout import TILE
from tests import reference
from tests.markets import (
    ALL_COLUMNS,
    as_frame,
    assert_close,
    assert_identical,
    by_start,
    feed,
    random_bars,
    random_config,
    untidy_case,
)


def in_chunks(config, bars, cuts, restoring):
    labeler, parts = sl.Labeler(config), []
    for first, last in zip([0, *cuts], [*cuts, len(bars)], strict=True):
        parts.append(labeler.update_many(bars.iloc[first:last], columns=ALL_COLUMNS))
        if restoring:
            labeler = sl.Labeler.restore(labeler.snapshot())
    return pd.concat(parts, ignore_index=True), labeler


@pytest.mark.parametrize("seed", range(150))
def test_brute_force_agrees(seed):
    config, bars = random_config(seed), random_bars(seed, size=200)
    if seed % 5 == 0:
        bars = bars.drop(columns=[["open"], ["high", "low"], ["open", "high", "low"]][seed % 3])
    assert_close(sl.label(bars, config, columns=ALL_COLUMNS), reference.label(bars, config))


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMLABEL_TEST_SEEDS", 120))))
def test_brute_force_agrees_on_untidy_bars_and_accounts_for_every_window(seed):
    config, bars = untidy_case(seed)
    expected = pd.DataFrame(reference.windows(bars, config), columns=["start", "outcome", "reason"])
    found = sl.label(bars, config, columns=ALL_COLUMNS, unresolved=True)
    found["reason"] = found["reason"].astype(object).fillna("")
    assert_close(found, expected.fillna({"reason": ""}))
    assert_close(sl.label(bars, config, columns=ALL_COLUMNS), reference.label(bars, config))


@pytest.mark.parametrize("horizon", [700, 0, "60D"])
@pytest.mark.slow
def test_brute_force_agrees_on_windows_that_span_tiles(horizon):
    config = sl.Config(profit=25, stop=18, horizon=horizon, weights=True, excursions=True)
    bars = random_bars(1, size=4400, symbols=["A"])
    expected = reference.label(bars, config)
    assert expected["bars"].max() > 300
    assert_close(sl.label(bars, config, columns=ALL_COLUMNS), expected)


@pytest.mark.parametrize("seed", range(10))
def test_signals_with_their_own_terms(seed):
    rng, bars = np.random.default_rng(seed), random_bars(seed)
    config = random_config(seed).replace(events="signal")
    for name, options in {"profit": [1, 5], "stop": [0.5, 4], "horizon": [3, 40, "5h"]}.items():
        bars[name] = rng.choice(np.array([None, *options], object), len(bars))
    whole = sl.label(bars, config, columns=ALL_COLUMNS)
    assert_close(whole, reference.label(bars, config))
    labeler, labels = sl.Labeler(config), []
    for bar in bars.itertuples():
        labels += labeler.update(bar.symbol, bar.time, bar.close, bar.open, bar.high, bar.low)
        if bar.side:
            terms = {name: getattr(bar, name) for name in ("profit", "stop", "horizon")}
            labeler.signal(bar.symbol, bar.time, bar.side, **terms)
    assert_identical(by_start(as_frame(labels)), whole)


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMLABEL_TEST_SEEDS", 80))))
def test_every_way_in_gives_the_same_bits(seed):
    config, bars = random_config(seed), random_bars(seed)
    if seed % 4:
        config, bars = untidy_case(seed, size=150)
    whole = sl.label(bars, config, columns=ALL_COLUMNS)
    labeler = sl.Labeler(config)
    one_by_one = as_frame(feed(labeler, bars))
    assert_identical(by_start(one_by_one), whole)

    cuts = sorted(np.random.default_rng(seed).integers(0, len(bars), 12))
    for restoring in (False, True):
        chunked, other = in_chunks(config, bars, cuts, restoring)
        assert_identical(one_by_one, chunked)
        assert_identical(other.open_windows(), labeler.open_windows())
        assert other.open_count == labeler.open_count == len(labeler.windows())

    for part in (bars, bars[bars["symbol"] == "B"]):
        columns = [name for name in ALL_COLUMNS if name not in ("uniqueness", "attribution")]
        expected = whole[whole["symbol"].isin(part["symbol"])]
        shared = sl.label(part, config, columns=columns, weights=False, threads=2 + seed % 4)
        assert_identical(expected, shared)
    assert_identical(sl.label(bars, config, columns=ALL_COLUMNS, threads=3), whole)
    assert_identical(whole, sl.label(bars, config, columns=["label"], weights=False))


def test_more_windows_end_at_once_than_a_tile_holds():
    size = 3 * TILE
    bars = pd.Series(np.r_[100 + np.arange(size) * 1e-6, 50])
    config = sl.Config(volatility=0.01, horizon=0)
    labeler = sl.Labeler(config)
    assert labeler.update_many(bars[:size]).empty
    assert labeler.open_count == size
    labels = labeler.update("asset", size, 50)
    assert [label.start for label in labels] == list(range(size))
    assert {label.outcome for label in labels} == {"stop"}
    assert sl.label(bars, config)["bars"].tolist() == [label.bars for label in labels]


@pytest.mark.parametrize("seed", range(30))
def test_the_future_changes_no_earlier_label(seed):
    config, bars = random_config(seed), random_bars(seed)
    now = bars["time"][len(bars) // 2]
    known = sl.label(bars[bars["time"] <= now], config, columns=ALL_COLUMNS)
    settled = bars[bars["time"] <= now].groupby("symbol")["time"].max().min()
    other = bars.copy()
    other.loc[other["time"] > now, ["open", "high", "low", "close"]] *= 1.3
    for future in (bars, other):
        labels = sl.label(future, config, columns=ALL_COLUMNS)
        early = [own[own["known"] < settled] for own in (labels, known)]
        assert_identical(*early)
        assert len(known.merge(labels, how="inner")) == len(known)


@pytest.mark.parametrize(
    "settings",
    [{"span": 20}, {"span": 2.5}, {"span": 500, "min_periods": 2}, {"halflife": 10}],
)
@pytest.mark.parametrize("returns", ["simple", "log", "difference"])
@pytest.mark.parametrize("volatility", ["ewm", "afml"])
def test_volatility_is_that_of_pandas(settings, returns, volatility):
    config = sl.Config(horizon=1, returns=returns, volatility=volatility, **settings)
    bars = random_bars(3, size=5000, symbols=["A"]).drop(columns="side")
    expected = reference.volatility(bars, config)[:-1].dropna()
    np.testing.assert_allclose(sl.label(bars, config)["volatility"], expected, rtol=1e-12)


@pytest.mark.parametrize("volatility", ["ewm", "atr"])
def test_no_window_opens_in_a_flat_market(volatility):
    moving = random_bars(0, size=100, symbols=["A"])["close"]
    prices = pd.Series(np.r_[np.full(50, 101.1), moving, np.full(20_000, 99.7), moving])
    starts = sl.label(prices, volatility=volatility)["start"]
    assert starts.min() == 50
    assert not starts.between(1000, 20_149).any()
    assert (starts >= 20_150).sum() > 80


@pytest.mark.parametrize("flat", [0, 20_000])
@pytest.mark.parametrize("settings", [{}, {"span": 3}, {"entry": "next_open", "trail": True}])
@pytest.mark.slow
def test_threads_that_start_volatility_late_give_the_same_bits(flat, settings, monkeypatch):
    bars = random_bars(2, size=60_000, symbols="A").drop(columns="side")
    bars.loc[25_000 : 25_000 + flat, ["open", "high", "low", "close"]] = 100
    expected = sl.label(bars, **settings, threads=1)
    assert_identical(sl.label(bars, **settings, threads=3), expected)
    monkeypatch.setattr(pieces, "_MEMORY", 5)  # too soon to have forgotten
    assert_identical(sl.label(bars, **settings, threads=3), expected)


@pytest.mark.parametrize("seed", range(20))
def test_threads_share_a_labelers_chunk(seed, monkeypatch):
    config, bars = untidy_case(seed, size=80, symbols="ABCDE")
    bars["features"] = [{"row": row} for row in bars.index]
    cuts = [len(bars) // 3, len(bars) // 2]
    alone = sl.Labeler(config)
    expected = [alone.update_many(bars[a:b]) for a, b in pairwise([0, *cuts, None])]
    monkeypatch.setattr(pieces, "BARS_PER_THREAD", 10)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3), raising=False)
    shared = sl.Labeler(config)
    for (first, last), labels in zip(pairwise([0, *cuts, None]), expected, strict=True):
        pd.testing.assert_frame_equal(shared.update_many(bars[first:last]), labels)
    assert (shared.snapshot(), shared.open_count) == (alone.snapshot(), alone.open_count)
