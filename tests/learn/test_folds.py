import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import streamlabel as sl
from streamlabel.learn import CombinatorialPurgedKFold, PurgedKFold, PurgedWalkForward
from tests.learn.cases import FEATURES, market

HOUR = pd.Timedelta("1h")
SPLITTERS = [PurgedKFold, CombinatorialPurgedKFold, PurgedWalkForward]


@pytest.fixture(scope="module")
def labels():
    return sl.label(market(0, 200, missing=0.3), features=FEATURES).sample(frac=1, random_state=0)


@pytest.mark.parametrize("n_splits", [2, 5, 13])
@pytest.mark.parametrize(
    "embargo", [0, None, "6h", pd.Timedelta("6h"), np.timedelta64(6, "h"), 6, 0.05]
)
def test_against_brute_force(labels, n_splits, embargo):
    whole = labels.end.max() - labels.start.min()
    wait = whole * 0.05 if type(embargo) is float else pd.Timedelta("6h" if embargo else 0)
    if type(embargo) is float:  # it counts from the last bar's close
        wait += HOUR - pd.Timedelta(1)
    if type(embargo) is int and embargo:  # bars, of which there is one an hour
        labels = sl.label(market(0, 200))
    folds = list(PurgedKFold(labels, n_splits, embargo).split(labels))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(labels)))
    previous = labels.start.min() - pd.Timedelta("1h")
    for train, test in folds:
        tested = labels.iloc[test]
        first, last = tested.start.min(), tested.end.max()
        assert first > previous and abs(len(test) - len(labels) / n_splits) <= 3
        previous = tested.start.max()
        assert train.tolist() == [
            row
            for row, window in enumerate(labels.itertuples())
            if not (window.start <= last and window.end >= first)
            and not last < window.start <= last + wait
        ]


def test_a_crowded_stamp_leaves_no_fold_empty():
    for start in [0] * 50 + [10, 20, 30], [0, 10, 20] + [30] * 50, [0] + [10] * 50 + [20, 30]:
        labels = pd.DataFrame({"start": start, "end": np.add(start, 1)})
        folds = [set(labels.start[test]) for _, test in PurgedKFold(labels, 4).split()]
        assert folds == [{0}, {10}, {20}, {30}]


def test_it_closes_the_leak_that_plain_folds_have():
    bars = market(1, 1500, symbols=4, common=0.95)
    labels = sl.label(bars, features=["row"], returns="log", timeout="sign")
    x, model = labels[["row"]], KNeighborsClassifier(3)
    assert cross_val_score(model, x, labels.label, cv=KFold(4)).mean() > 0.8
    assert cross_val_score(model, x, labels.label, cv=PurgedKFold(labels, 4)).mean() < 0.56


@pytest.mark.parametrize("routing", [False, True])
def test_in_a_grid_search(labels, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=PurgedKFold(labels, 3))
        search.fit(labels[FEATURES], labels.label)
    assert search.n_splits_ == 3 and 0 < search.best_score_ < 1


def test_rows_that_are_not_the_labels_are_refused(labels):
    folds = PurgedKFold(labels, 3)
    with pytest.raises(sl.InputError, match="rows but the labels have"):
        next(folds.split(labels.iloc[1:].to_numpy()))
    with pytest.raises(sl.InputError, match="another order"):
        next(folds.split(labels.sort_values("end")))
    with pytest.raises(sl.InputError, match="y has the labels' rows in another order"):
        next(folds.split(labels, labels.label.sort_values()))
    assert len(list(folds.split(labels.to_numpy()))) == 3


def test_sorting_the_labels_after_taking_x_is_refused():
    labels = sl.label(market(0, 100), features=FEATURES)
    x, folds = labels[FEATURES], PurgedKFold(labels.sort_values("start"))
    with pytest.raises(sl.InputError, match="another order"):
        cross_val_score(LogisticRegression(), x, labels.label, cv=folds)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_splits": 1}, "n_splits"),
        ({"n_splits": 2.5}, "n_splits"),
        ({"n_splits": 1000}, "different starts"),
        ({"embargo": -1}, "embargo"),
        ({"embargo": 1.5}, "embargo"),
        ({"embargo": pd.Timedelta("-1h")}, "embargo"),
        ({"embargo": "soon"}, "not a duration"),
        ({"embargo": "100D"}, "nothing left to train on"),
        ({"embargo": 10**30}, "nothing left to train on"),
    ],
)
def test_bad_settings(labels, settings, message):
    with pytest.raises(sl.StreamlabelError, match=message):
        list(PurgedKFold(labels, **settings).split())


def test_a_duration_needs_dates():
    with pytest.raises(sl.ConfigError, match="no dates"):
        PurgedKFold(sl.label(market(0, symbols=1).close), embargo="1D")


def overlaps(labels, rows, others, wait=HOUR * 0):
    """Pair by pair, whether each of `rows` meets any of `others`, or starts soon after one."""
    start = labels.start.to_numpy("M8[ns]")
    end = labels.end.to_numpy("M8[ns]")
    starts_in_time = start[rows, None] <= end[others] + wait.to_numpy()
    return (starts_in_time & (end[rows, None] >= start[others])).any(axis=1)


def listed(folds):
    return [(train.tolist(), test.tolist()) for train, test in folds]


@pytest.mark.parametrize(("n_splits", "n_test"), [(6, 2), (7, 3), (4, 1)])
@pytest.mark.parametrize("embargo", ["0h", "3h"])
def test_combinations_against_every_pair_of_labels(labels, n_splits, n_test, embargo):
    periods = [test for _, test in PurgedKFold(labels, n_splits).split()]
    splitter = CombinatorialPurgedKFold(labels, n_splits, n_test, pd.Timedelta(embargo))
    rows = np.arange(len(labels))
    known = []
    for chosen in itertools.combinations(periods, n_test):
        test = np.sort(np.concatenate(chosen))
        known.append((rows[~overlaps(labels, rows, test, pd.Timedelta(embargo))], test))
    assert listed(splitter.split()) == listed(known)
    assert splitter.get_n_splits() == len(known)


def test_backtest_paths_use_each_prediction_once(labels):
    splitter = CombinatorialPurgedKFold(labels, 6, 2)
    tests = [test for _, test in splitter.split()]
    paths = splitter.backtest_paths(np.c_[t, np.full(len(t), n)] for n, t in enumerate(tests))
    assert paths.shape == (5, len(labels), 2)
    assert (paths[:, :, 0] == np.arange(len(labels))).all()
    for row in range(len(labels)):
        assert paths[:, row, 1].tolist() == [n for n, test in enumerate(tests) if row in test]
    with pytest.raises(sl.InputError, match="15 folds, not 14"):
        splitter.backtest_paths(tests[1:])
    with pytest.raises(sl.InputError, match="fold 15 needs"):
        splitter.backtest_paths([*tests[:-1], [1]])


@pytest.mark.parametrize(("embargo", "lookback"), [(0, None), ("4h", "30h"), (4, 30)])
def test_walking_forward_against_brute_force(embargo, lookback):
    labels = sl.label(market(0, 200)).sample(frac=1, random_state=0)
    periods = [test for _, test in PurgedKFold(labels, 5).split()]
    known = []
    for test in periods[1:]:
        first = labels.start.iloc[test].min()
        train = labels.end < first - HOUR * (4 if embargo else 0)
        if lookback:
            train &= labels.start >= first - 30 * HOUR
        known.append((np.flatnonzero(train), test))
    assert listed(PurgedWalkForward(labels, 4, embargo, lookback).split()) == listed(known)


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_a_span_lasts_until_the_label_is_known(splitter):
    labels = pd.DataFrame({"start": np.arange(120), "end": np.arange(120) + 1})
    late = labels.assign(known=labels.end + 3)
    assert listed(splitter(late).split()) == listed(splitter(late.assign(end=late.known)).split())
    assert listed(splitter(late).split()) != listed(splitter(labels).split())


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_a_bar_that_may_not_have_closed_is_not_trained_on(splitter):
    """New York's bar of a day closes long after Tokyo's of the next has its stamp."""
    days = pd.date_range("2024-01-01", periods=120, tz="UTC")
    labels = pd.concat(
        pd.DataFrame({"symbol": name, "start": at[:-1], "end": at[1:], "bars": 1})
        for name, at in {"NY": days + 5 * HOUR, "Tokyo": days - 9 * HOUR}.items()
    ).reset_index(drop=True)
    closed = labels.assign(end=labels.end + 16 * HOUR)
    for train, test in splitter(labels).split():
        assert not overlaps(closed, train, test).any()


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_rows_without_a_label_are_in_no_fold(labels, splitter):
    mixed = labels.astype({"outcome": str}).reset_index(drop=True)
    mixed.loc[::7, "outcome"] = "censored"
    mixed.loc[::11, ["outcome", "end"]] = "open", pd.NaT
    kept = mixed[~mixed.outcome.isin(["open", "censored"])]
    known = [(kept.index[train], kept.index[test]) for train, test in splitter(kept).split()]
    for table in mixed, pl.from_pandas(mixed), pa.table(mixed):
        assert listed(splitter(table).split(table)) == listed(known)


@pytest.mark.parametrize("splitter", SPLITTERS)
@pytest.mark.parametrize("way", ["index", "groups", "routed"])
def test_nested_in_a_grid_search(labels, splitter, way):
    fitted = []

    class Model(DummyClassifier):
        def fit(self, x, y):
            self.rows_ = np.asarray(x)[:, 0]
            return super().fit(x, y)

        def score(self, x, y):
            fitted.append((self.rows_, np.asarray(x)[:, 0]))
            return 0

    rows = np.arange(len(labels))
    x = pd.DataFrame({"row": rows}, labels.index)
    y = labels.label
    params = None
    if way != "index":
        x = x.to_numpy()
        y = y.to_numpy()
        params = {"groups": rows}
    inner = splitter(labels, 4)
    search = GridSearchCV(Model(), {"strategy": ["prior"]}, cv=inner)
    with sklearn.config_context(enable_metadata_routing=way == "routed"):
        cross_val_score(search, x, y, cv=PurgedKFold(labels, 3), params=params, error_score="raise")
    assert len(fitted) == 3 * (inner.get_n_splits() + 1)
    for train, test in fitted:
        assert not overlaps(labels, train, test).any()


def test_rows_that_were_dropped_and_renumbered_are_refused():
    for symbols in 1, 3:
        labels = sl.label(market(0, 200, symbols=symbols))
        rest = labels[20:].reset_index(drop=True)
        with pytest.raises(sl.InputError, match="rows but the labels have"):
            next(PurgedKFold(labels).split(rest, rest.label))
    labels = sl.label(market(0, 200, symbols=1))
    first = labels[:100]
    assert listed(PurgedKFold(labels).split(first, first.label > 0)) == listed(
        PurgedKFold(first).split()
    )


def test_too_many_combinations(labels):
    with pytest.raises(sl.ConfigError, match="100,000 folds"):
        CombinatorialPurgedKFold(labels, 40, 20)
    with pytest.raises(sl.ConfigError, match="n_splits"):
        CombinatorialPurgedKFold(labels, 3, 3)
