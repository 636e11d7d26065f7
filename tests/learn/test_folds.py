import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import streamlabel as sl
from streamlabel.learn import PurgedKFold
from tests.learn.cases import FEATURES, market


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
        next(folds.split(labels.iloc[1:]))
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
