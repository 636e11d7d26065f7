"""A revision of a bar that has counted censors the open windows that it changes, and no others."""

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.schema import Bar
from tests import reference
from tests.markets import FIXED, feed, untidy_case

DAY = 86_400 * 10**9
START = 19_000 * DAY
PRICES = ["open", "high", "low", "close"]


class Stream:
    """Daily bars of one symbol. By default the barriers stand 2% away."""

    def __init__(self, *bars, **rules):
        self.labeler = sl.Labeler(**FIXED | rules)
        self.censored = []
        self.labeler.on_censored = self.censored.extend
        self.bars = []
        for bar in bars:
            self.add(**bar if isinstance(bar, dict) else {"close": bar})

    def add(self, **bar):
        self.labeler.update("A", START + len(self.bars) * DAY, **bar)
        self.bars.append(bar)

    def revise(self, day, **changes):
        """The days on which the windows started that this censors."""
        time = START + day * DAY
        old = self.bars[day]
        versions = [Bar(symbol="A", time=time, **fields) for fields in (old, old | changes)]
        self.labeler.revise(*versions, time)
        return self.days()

    def days(self):
        assert {window.reason for window in self.censored} <= {"revised"}
        days = [(window.start - START) // DAY for window in self.censored]
        self.censored.clear()
        return days


def test_only_the_entry_and_the_barriers_in_reach_are_censored():
    stream = Stream(100, 101, 100.5, 100.6, 100.4)
    assert stream.revise(2, volume=5) == []
    assert stream.revise(2, high=101.9) == []
    assert stream.revise(2, high=102) == [0]
    assert stream.revise(2, close=100.7) == [2]
    assert stream.revise(2, low=90) == [1]
    assert stream.labeler.open_count == 2


def test_a_range_is_nothing_where_only_closes_touch():
    stream = Stream(100, 101, 100.5, touch="close")
    assert stream.revise(2, high=110, low=90) == []
    assert stream.revise(2, close=102) == [0, 2]


def test_the_next_open_is_the_entry_of_the_window_before():
    stream = Stream(*[{"open": 100, "close": 100}] * 5, entry="next_open")
    assert stream.revise(4, close=100.1) == []
    assert stream.revise(4, open=100.1) == [3]
    assert stream.revise(2, open=100.1) == [1]


def test_a_trailing_stop_is_changed_by_the_best_price():
    bars = 100, {"close": 101, "high": 103}, {"close": 102, "high": 102.5, "low": 101}
    rules = {"trail": True, "profit": 0, "stop": 3}
    assert Stream(*bars, **rules).revise(1, high=102) == [0]
    assert Stream(*bars, **rules).revise(2, high=102.8) == [1]
    assert Stream(*bars, **rules).revise(2, high=103.1) == [0, 1]


def test_prices_from_before_a_split_are_not_held_against_the_barriers_after_it():
    stream = Stream(100, 100, {"close": 50, "split": 2}, 50)
    assert stream.revise(1, volume=5) == []
    assert stream.revise(3, high=50.5) == []
    assert stream.revise(1, low=97) == [0]
    assert stream.revise(2, split=4) == [1]


def test_a_signal_that_comes_after_the_revision_of_its_bar_is_censored():
    stream = Stream(100, 100, events="signal")
    stream.revise(1, close=100.5)
    stream.labeler = sl.Labeler.restore(stream.labeler.snapshot())
    stream.labeler.on_censored = stream.censored.extend
    assert stream.labeler.signal("A", START + DAY, 1) is None
    assert stream.days() == [1]
    stream.add(close=100)
    assert stream.labeler.signal("A", START + 2 * DAY, 1).entry == 100


def test_so_is_a_period_that_ends_on_the_revised_bar():
    stream = Stream(100, 100, 100, 100, every="2D")
    assert stream.revise(3, close=100.5) == []
    for _ in range(3):
        stream.add(close=100)
    assert stream.days() == [3]
    assert stream.labeler.open_count == 2


def test_an_unfit_revision_is_refused_and_changes_nothing():
    stream = Stream(100, 100)
    before = stream.labeler.snapshot()
    with pytest.raises(sl.BarError, match="at or below zero"):
        stream.revise(1, close=-1)
    assert stream.labeler.snapshot() == before


def corrected(bar, rng):
    bar = bar.copy()
    for name in rng.choice(bar.index, rng.integers(1, 3) * len(bar) // 4):
        bar[name] *= 1 + rng.normal() * rng.choice([0.002, 0.02])
    for of in reference.SETS:
        high, low = f"{of}high", f"{of}low"
        if high in bar and bar[high] < bar[low]:
            bar[high], bar[low] = bar[low], bar[high]
    return bar


def as_bar(row):
    names = [*PRICES, *reference.QUOTES, "split", "dividend", "roll"]
    given = {name: row[name] for name in names if pd.notna(row.get(name))}
    return Bar(symbol="A", time=row["time"].value, **given)


def changed_by_brute_force(bars, revised, config, time):
    """The starts of the open windows that differ on the revised bars, with volatility as it was."""
    *_, spell = reference.spells(bars, config)
    *_, other = reference.spells(revised, config)
    periods = reference.periods_of(spell, config)
    sigma = reference.estimate(periods, config)
    tables = [list(own.itertuples()) for own in (spell, other)]
    starts = []
    for i in reference.entries(periods, config, sigma):
        old, new = (reference.Trade(table, i, sigma[i], config) for table in tables)
        if tables[0][i].stamp <= time and old.follow() == "open":
            is_open = new.follow() == "open"
            prices = [(own.entry, own.limit) for own in (old, new)]
            if not is_open or not np.allclose(*prices, rtol=1e-13, equal_nan=True):
                starts.append(tables[0][i].stamp)
    return starts


@pytest.mark.parametrize("seed", range(40))
def test_it_agrees_with_brute_force(seed):
    config, bars = untidy_case(seed, 40, ("A",))
    config = config.replace(min_periods=2, profit=config.profit * 3, stop=config.stop * 3)
    config = config.replace(misprint=0)  # brute force would judge the revised bar again
    bars = bars.drop(columns="final", errors="ignore")
    rng = np.random.default_rng(seed)
    labeler = sl.Labeler(config)
    labeler.on_censored = list
    for end in range(1, len(bars)):
        feed(labeler, bars[end - 1 : end])
        if labeler.open_count < 2 or rng.random() > 6 / len(bars):
            continue
        row = max(end - rng.choice([1, 1, 2, 5]), 0)
        revised = bars[:end].copy()
        prices = bars.columns.intersection([*PRICES, *reference.QUOTES])
        revised.loc[row, prices] = corrected(bars.loc[row, prices].astype(float), rng)
        old, new = as_bar(bars.loc[row]), as_bar(revised.loc[row])

        copy = sl.Labeler.restore(labeler.snapshot())
        censored = []
        copy.on_censored = censored.extend
        copy.revise(old, as_bar(bars.loc[row]), old.time)
        assert censored == []
        copy.revise(old, new, old.time)
        found = [window.start for window in censored]
        expected = changed_by_brute_force(bars[:end], revised, config, old.time)

        actions = bars[row + 1 : end].reindex(columns=["split", "dividend", "roll"])
        needs_history = config.trail or (config.entry == "next_open" and row < end - 1)
        if needs_history or actions.notna().any(axis=None) or not bars["time"].is_unique:
            assert set(found) >= set(expected)
        else:
            assert found == expected
        assert copy.open_count == labeler.open_count - len(found)


@pytest.mark.parametrize(("lag", "excess"), [(0, 1.2), (3, 2)])
@pytest.mark.slow
def test_few_trailing_stops_are_censored_for_want_of_history(lag, excess):
    _, bars = untidy_case(1, 60, ("A",))
    bars = bars[["symbol", "time", *PRICES, "side"]].dropna(subset="side", ignore_index=True)
    config = sl.Config(trail=True, profit=0, stop=8, horizon=30, **FIXED)
    rng = np.random.default_rng(lag)
    labeler = sl.Labeler(config)
    found, expected = [], []
    for end in range(1, 50):
        feed(labeler, bars[end - 1 : end])
        if end > 10 and end % 2:
            row = end - 1 - lag
            revised = bars[:end].copy()
            revised.loc[row, PRICES] = corrected(bars.loc[row, PRICES].astype(float), rng)
            old, new = as_bar(bars.loc[row]), as_bar(revised.loc[row])
            copy = sl.Labeler.restore(labeler.snapshot())
            censored = []
            copy.on_censored = censored.extend
            copy.revise(old, new, old.time)
            found += [(end, window.start) for window in censored]
            starts = changed_by_brute_force(bars[:end], revised, config, old.time)
            expected += [(end, start) for start in starts]
    assert set(found) >= set(expected)
    assert 5 < len(found) <= excess * len(expected)
