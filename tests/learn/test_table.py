"""`Learner.run` against brute force."""

import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from river import dummy, linear_model
from sklearn.linear_model import SGDClassifier

import streamlabel as sl
from streamlabel.learn import Learner, table
from tests.learn.cases import FEATURES, Witness, market, share_stamps, two_intervals


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(table, "_BLOCK", 97)


@pytest.mark.parametrize("events", ["every_bar", "cusum"])
@pytest.mark.parametrize("seed", range(3))
def test_one_symbol_knows_exactly_the_labels_that_had_resolved(seed, events):
    bars = market(seed, 200, symbols=1, missing=0.2)
    labels = sl.label(bars, features=["row"], events=events, weights=True)
    labels = labels.sample(frac=1, random_state=seed)
    model = Witness()
    Learner(model, ["row"], weight="uniqueness").run(labels)
    for window in labels.itertuples():
        assert model.knew(window.row) == set(labels.row[labels.end <= window.start])
        assert model.lessons[window.row] == (window.label, window.uniqueness)
    assert model.learned == labels.sort_values(["end", "start"]).row.tolist()


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("events", ["every_bar", "cusum"])
@pytest.mark.parametrize("seed", range(3))
def test_several_symbols_know_the_labels_of_earlier_stamps_only(seed, events, missing):
    labels = sl.label(market(seed, 120, missing=missing), features=["row"], events=events)
    labels = labels.sample(frac=1, random_state=seed)
    model = Witness()
    Learner(model, ["row"]).run(labels)
    # By then holes overstate no symbol's step.
    settled = labels.start.quantile(0.5 if missing else 0.1)
    for window in labels.itertuples():
        earlier = set(labels.row[labels.end < window.start])
        own = set(labels.row[(labels.end == window.start) & (labels.symbol == window.symbol)])
        assert model.knew(window.row) <= earlier | own
        assert window.start < settled or model.knew(window.row) == earlier
    assert sorted(model.learned) == sorted(labels.row)


def test_a_label_is_learned_when_it_is_known_and_not_at_its_end():
    labels = sl.label(market(0, 80, symbols=1), features=["row"])
    labels["known"] = labels.end + pd.to_timedelta(labels.row % 3 * 90, "min")
    model = Witness()
    Learner(model, ["row"]).run(labels)
    for window in labels.itertuples():
        assert model.knew(window.row) == set(labels.row[labels.known <= window.start])


def test_a_symbol_that_comes_while_anothers_bar_is_open_gets_no_prediction_until_it_closes():
    bars = two_intervals(0, days=20)
    noon = bars.time.min() + pd.Timedelta("10D 12h")
    labels = sl.label(
        bars[(bars.symbol == "D") | (bars.time >= noon)],
        features=["row"],
        volatility=0.02,
        horizon=1,
    )
    model = Witness()
    learner = Learner(model, ["row"])
    said = learner.run(labels)
    afternoon = (labels.symbol == "H") & (labels.start < noon.ceil("D"))
    assert set(labels.row) - set(model.known) == set(labels.row[afternoon])
    assert said.prediction[afternoon].isna().all() and learner.scores.late == 12


@pytest.mark.parametrize("seed", range(4))
def test_an_entry_does_not_know_what_a_later_bar_of_its_own_stamp_resolved(seed):
    bars = share_stamps(market(seed, 200, symbols=1), seed)
    labels = sl.label(bars, features=["row"], profit=1, stop=1)
    assert (labels.start == labels.end).any()
    model = Witness()
    Learner(model, ["row"]).run(labels)
    resolved_by = labels.row + labels.bars
    first_of_stamp = bars.groupby("time").row.min()
    for window in labels.iloc[:-15].itertuples():
        known = labels.row[resolved_by <= first_of_stamp[window.start]]
        assert model.knew(window.row) == set(known)


def test_hourly_bars_do_not_know_the_close_of_their_day():
    labels = sl.label(two_intervals(0), features=["row"], volatility=0.02, horizon=3)
    model = Witness()
    Learner(model, ["row"]).run(labels)
    closed = labels.end + pd.to_timedelta(np.where(labels.symbol == "D", 24, 1), "h")
    for window in labels.itertuples():
        assert model.knew(window.row) == set(labels.row[closed <= window.start])


def test_a_target_that_is_not_finite_is_skipped():
    labels = sl.label(market(2, 100), features=FEATURES)
    labels.loc[[30, 40], "ret"] = np.inf, np.nan
    learner = Learner(linear_model.LinearRegression(), FEATURES, target="ret")
    assert learner.run(labels).scored.sum() == learner.scores.scored
    assert learner.scores.skipped == 2 and learner.scores.model < 0.1
    with pytest.raises(sl.InputError, match="regressor needs numbers"):
        Learner(linear_model.LinearRegression(), FEATURES, target="outcome").run(labels)


def test_baselines_and_scores():
    labels = sl.label(market(1, 150), features=FEATURES)
    learner = Learner(linear_model.SoftmaxRegression(), FEATURES)
    result = learner.run(labels)
    in_turn = labels.sort_values(["end", "symbol", "start"])
    for window in result.itertuples():
        known = in_turn[in_turn.end < window.start]
        assert window.scored == bool(len(known))
        if len(known):
            own = in_turn[(in_turn.end <= window.start) & (in_turn.symbol == window.symbol)]
            assert window.last_label == (own if len(own) else known).label.iloc[-1]
            counts = Counter(known.label)
            assert counts[window.majority] == max(counts.values())
    scored, scores = result[result.scored], learner.scores
    assert (scores.scored, scores.unscored) == (len(scored), len(result) - len(scored))
    assert scores.model == (scored.prediction == scored.label).mean()
    assert scores.majority == (scored.majority == scored.label).mean()
    assert scores.last_label == (scored.last_label == scored.label).mean()
    assert str(scores).startswith(f"accuracy {scores.model:.1%} on {len(scored)} labels, majority")


def test_a_regressor_is_scored_beside_the_known_mean():
    labels = sl.label(market(2, 100), features=FEATURES)
    learner = Learner(linear_model.LinearRegression(), FEATURES, target="score")
    scored = learner.run(labels).query("scored")
    means = [labels.score[labels.end < start].mean() for start in scored.start]
    np.testing.assert_allclose(scored.majority, means, atol=1e-12)
    assert learner.scores.metric == "rmse"
    for name, column in ("model", "prediction"), ("majority",) * 2, ("last_label",) * 2:
        error = ((scored[column] - scored.score) ** 2).mean() ** 0.5
        assert getattr(learner.scores, name) == pytest.approx(error)


@pytest.mark.parametrize("batch", [1, 25])
def test_scikit_learn_equals_a_plain_loop(batch):
    labels = sl.label(market(3, 80), features=FEATURES, weights=True)
    make = lambda: SGDClassifier(loss="log_loss", alpha=0.1, random_state=0)  # noqa: E731
    result = Learner(make(), FEATURES, weight="uniqueness", batch=batch).run(labels)
    model, lessons = make(), labels.iloc[:0]
    expected = pd.DataFrame(np.nan, labels.index, ["prediction", "probability"])
    for now in sorted({*labels.start, *labels.end}):
        lessons = pd.concat([lessons, labels[labels.end == now - pd.Timedelta("1h")]])
        if len(lessons) >= batch:
            x = lessons[FEATURES].to_numpy()
            model.partial_fit(x, lessons.label, [-1, 0, 1], lessons.uniqueness.to_numpy())
            lessons = labels.iloc[:0]
        opening = labels.loc[labels.start == now, FEATURES]
        if len(opening) and hasattr(model, "coef_"):
            x = opening.to_numpy()
            expected.loc[opening.index] = np.c_[model.predict(x), model.predict_proba(x)[:, 2]]
    assert expected.prediction.notna().mean() > 0.7
    pd.testing.assert_frame_equal(result[expected.columns], expected)


def test_feature_dicts_and_feature_columns_are_the_same():
    bars = market(4, 80)
    with_dicts = bars[["symbol", "time", "close"]].assign(
        features=bars[FEATURES].to_dict("records")
    )
    results = [
        Learner(linear_model.SoftmaxRegression(), names).run(labels)
        for labels, names in [
            (sl.label(bars, features=FEATURES), FEATURES),
            (sl.label(with_dicts), FEATURES),
            (sl.label(with_dicts), None),
        ]
    ]
    assert results[0].probability.nunique() > 100
    pd.testing.assert_frame_equal(results[0], results[1])
    pd.testing.assert_frame_equal(results[0], results[2])


def test_labels_outside_the_classes_are_skipped_and_counted():
    labels = sl.label(market(5, 100), features=["row"])
    model = Witness()
    learner = Learner(model, ["row"], classes=(-1, 1))
    result = learner.run(labels)
    assert set(model.learned) == set(labels.row[labels.label != 0])
    assert learner.scores.skipped == (labels.label == 0).sum() > 0
    assert result.scored.sum() == learner.scores.scored


def test_a_second_pass_is_not_scored():
    labels = sl.label(market(6, 100), features=FEATURES)
    learner = Learner(linear_model.SoftmaxRegression(), FEATURES)
    learner.run(labels)
    before = learner.scores
    assert not learner.run(labels).scored.any()
    assert (learner.scores.model, learner.scores.late) == (before.model, len(labels))


def test_text_targets_integer_times_and_no_rows():
    labels = sl.label(market(7, 80, symbols=1).close)
    learner = Learner(dummy.PriorClassifier(), ["volatility"], target="outcome")
    assert learner.run(labels.iloc[:0]).empty
    assert str(learner.scores) == "no label scored"
    result = learner.run(labels)
    assert set(result.last_label.dropna()) == {"profit", "stop"}
    assert (result.prediction == result.majority)[result.scored].mean() > 0.9


def test_memory_follows_the_table_and_not_its_python_objects(monkeypatch):
    monkeypatch.setattr(table, "_BLOCK", 1024)
    labels = sl.label(market(8, 1500, symbols=20), features=FEATURES)
    learner = Learner(dummy.NoChangeClassifier(), FEATURES)
    tracemalloc.start()
    try:
        learner.run(labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 300 * len(labels)


@pytest.mark.parametrize(
    ("spoil", "settings", "message"),
    [
        (lambda f: f.drop(columns="end"), {}, "no column 'end'"),
        (lambda f: f.drop(columns="hint"), {}, "no column 'hint'"),
        (lambda f: f, {"target": "meta"}, "no column 'meta'"),
        (lambda f: f, {"weight": "uniqueness"}, "no column 'uniqueness'"),
        (lambda f: f, {"weight": "ret"}, "0 or above"),
        (lambda f: f, {"features": None}, "name the model's inputs"),
        (lambda f: f.assign(start=f.end, end=f.start), {}, "ends before it starts"),
        (lambda f: f.assign(end=f.end.shift()), {}, "lacks a time"),
        (lambda f: f.assign(features="rsi"), {}, "dicts or JSON objects"),
        (lambda f: f.assign(offset=f.index, name=f.symbol), {}, "several rules"),
        (lambda f: f.label, {}, "must be a DataFrame"),
    ],
)
def test_bad_tables(spoil, settings, message):
    labels = spoil(sl.label(market(9, 60), features=FEATURES))
    with pytest.raises(sl.InputError, match=message):
        Learner(Witness(), **{"features": FEATURES, **settings}).run(labels)
