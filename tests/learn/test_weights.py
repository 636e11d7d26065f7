"""Uniqueness, time decay and the sequential bootstrap."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.stats import chisquare

import streamlabel as sl
from streamlabel.learn import sequential_bootstrap, time_decay, uniqueness
from tests.learn.cases import market


def indicators(labels, bars):
    """A row for each bar and a column for each label, with 1 where the window has the bar."""
    inside = [
        (bars.symbol == label.symbol) & (bars.time > label.start) & (bars.time <= label.end)
        for label in labels.itertuples()
    ]
    return np.array(inside, float).T


def by_the_matrix(labels, bars):
    matrix = indicators(labels, bars)
    return (matrix / matrix.sum(axis=1, keepdims=True).clip(1)).sum(axis=0) / matrix.sum(axis=0)


def test_uniqueness_of_a_filtered_table():
    bars = market(0, 150, missing=0.3)
    labels = sl.label(bars, profit=4, stop=4).sample(frac=0.3, random_state=0)
    known = by_the_matrix(labels, bars)
    for table in labels, pl.from_pandas(labels), pa.table(labels):
        assert np.allclose(uniqueness(table, bars), known)
    assert np.abs(uniqueness(labels) - known).mean() < 0.02
    with pytest.raises(sl.InputError, match="do not cover"):
        uniqueness(labels, bars[bars.time < labels.end.max()])


def test_evenly_spaced_bars_need_not_be_given():
    bars = market(1, 150)
    labels = sl.label(bars, profit=4, stop=4, events="cusum").sample(frac=0.7, random_state=0)
    assert np.allclose(uniqueness(labels), by_the_matrix(labels, bars))


def test_a_whole_table_has_the_kernel_s_uniqueness():
    labels = sl.label(market(2, 300, missing=0.3), weights=True)
    # The kernel also counts the windows that are still open at the end.
    settled = labels.groupby("symbol", observed=True).cumcount(ascending=False) > 25
    assert np.allclose(uniqueness(labels)[settled], labels.uniqueness[settled])


def test_rows_without_a_label_weigh_nothing_and_are_never_drawn():
    labels = pd.DataFrame({"start": [0, 0, 1, 5], "end": [2, 2, 2, 5], "bars": [2, 2, 1, 1]})
    labels["outcome"] = ["stop", "censored", "profit", "stop"]
    assert uniqueness(labels).tolist() == [0.75, 0, 0.5, 1]
    assert time_decay(labels, 1).tolist() == [1, 0, 1, 1]
    assert set(sequential_bootstrap(labels, 100)) == {0, 2, 3}
    for function in uniqueness, time_decay, sequential_bootstrap:
        assert not len(function(labels[:0]))
    with pytest.raises(sl.InputError, match="no labels"):
        sequential_bootstrap(labels[1:2], 1)


@pytest.mark.parametrize("oldest", [1, 0.5, 0, -0.4])
def test_time_decay_is_a_line_over_summed_uniqueness(oldest):
    labels = sl.label(market(0, 100, missing=0.3), weights=True).sample(frac=1, random_state=0)
    total = labels.uniqueness.sum()
    so_far = [labels.uniqueness[labels.start <= start].sum() for start in labels.start]
    known = np.interp(so_far, [max(-oldest, 0) * total, total], [max(oldest, 0), 1])
    assert np.allclose(time_decay(labels, oldest), known)


def test_every_sequence_of_draws_has_the_chance_of_the_definition():
    bars = pd.DataFrame({"symbol": "A", "time": range(9)})
    labels = pd.DataFrame({"symbol": "A", "start": [0, 2, 3], "end": [4, 4, 8], "bars": [4, 2, 5]})
    matrix = indicators(labels, bars)
    chances = {}
    for draws in product(range(3), repeat=3):
        chances[draws] = 1
        for turn, draw in enumerate(draws):
            concurrency = 1 + matrix[:, draws[:turn]].sum(axis=1, keepdims=True)
            scores = (matrix / concurrency).sum(axis=0) / matrix.sum(axis=0)
            chances[draws] *= scores[draw] / scores.sum()
    # Symbols do not meet, so each one's first draws are a sample of their own.
    copies = 20_000
    many = labels.loc[np.tile(labels.index, copies)].assign(symbol=np.arange(copies).repeat(3))
    drawn = pd.Series(sequential_bootstrap(many, 20 * copies, seed=1))
    by_symbol = drawn.groupby(drawn // 3).head(3).sort_values(key=lambda d: d // 3, kind="stable")
    seen = Counter(map(tuple, (by_symbol % 3).to_numpy().reshape(-1, 3).tolist()))
    counts = [seen[draws] for draws in chances]
    assert chisquare(counts, np.array([*chances.values()]) * copies).pvalue > 0.01
    assert chisquare(counts).pvalue < 1e-9


def test_a_seed_gives_the_same_draws_from_any_table():
    labels = sl.label(market(0, 100))
    draws = sequential_bootstrap(labels)
    assert len(draws) == len(labels)
    assert np.array_equal(draws, sequential_bootstrap(pl.from_pandas(labels), len(labels), seed=0))
    assert not np.array_equal(draws, sequential_bootstrap(labels, seed=1))


def test_impossible_settings():
    labels = sl.label(market(0, 50))
    for size in -1, 2.5, 10**12:
        with pytest.raises(sl.ConfigError, match="size"):
            sequential_bootstrap(labels, size)
    with pytest.raises(sl.ConfigError, match="oldest"):
        time_decay(labels, -1)
    with pytest.raises(sl.InputError, match="must be a table"):
        uniqueness([1, 2])
