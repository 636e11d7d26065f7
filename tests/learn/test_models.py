"""The traps in River's and scikit-learn's models."""

import copy
import random

import lightgbm
import numpy as np
import pandas as pd
import pytest
from river import ensemble, forest, linear_model, multiclass, naive_bayes, neighbors, tree
from river.preprocessing import OneHotEncoder, StandardScaler
from sklearn import preprocessing
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline

import streamlabel as sl
from streamlabel.learn import Learner
from tests.learn.cases import FEATURES, market

Logistic = linear_model.LogisticRegression
RIVER = [
    Logistic(),
    StandardScaler() | Logistic(),
    StandardScaler() | multiclass.OneVsRestClassifier(Logistic()),
    StandardScaler() | linear_model.SoftmaxRegression(),
    ensemble.BaggingClassifier(StandardScaler() | Logistic(), n_models=3, seed=1),
    ensemble.BaggingClassifier(naive_bayes.GaussianNB(), n_models=3, seed=1),
    ensemble.SRPClassifier(Logistic(), n_models=3, seed=1),
    tree.HoeffdingTreeClassifier(),
    linear_model.PAClassifier(),
    forest.AMFClassifier(n_estimators=2, seed=1),
    forest.ARFClassifier(n_models=2, seed=1),
    StandardScaler() | forest.ARFClassifier(n_models=2, seed=1),
    naive_bayes.GaussianNB(),
    neighbors.KNNClassifier(engine=neighbors.LazySearch(window_size=20)),
]


@pytest.fixture(scope="module")
def labels():
    bars = market(0, 250, symbols=2, edge=3)
    return sl.label(bars, features=FEATURES, weights=True, cost=1e-4, horizon=3, profit=1, stop=1)


def heeds_weights(model):
    beliefs = []
    for weighted in (False, True):
        twin, rng = copy.deepcopy(model), random.Random(0)
        for _ in range(40):
            x, weight = {"a": rng.gauss(0, 1), "b": rng.gauss(0, 1)}, rng.random()
            try:
                twin.learn_one(x, x["a"] > rng.gauss(0, 1), w=weight if weighted else 1.0)
            except TypeError:
                return False
        beliefs.append(twin.predict_proba_one(x))
    return beliefs[0] != beliefs[1]


@pytest.mark.parametrize("model", RIVER, ids=str)
def test_a_weight_is_refused_exactly_where_river_would_not_use_it(model, labels):
    def run(**weight):
        learner = Learner(copy.deepcopy(model), FEATURES, target="meta", **weight)
        return learner.run(labels.head(80)).probability.dropna()

    plain = run()
    assert plain.between(0, 1).all() and len(plain) > 60
    if heeds_weights(model):
        assert not run(weight="uniqueness").equals(plain)
    else:
        with pytest.raises(sl.ConfigError, match="refuse or ignore a weight"):
            run(weight="uniqueness")


@pytest.mark.parametrize("model", [Logistic(), StandardScaler() | Logistic()], ids=str)
def test_a_binary_model_is_refused_three_classes(model):
    with pytest.raises(sl.ConfigError, match="LogisticRegression is binary"):
        Learner(model, FEATURES)


@pytest.mark.parametrize("classes", [(-1, 1), (1, -1)])
def test_a_binary_model_does_not_read_minus_one_as_true(classes, labels):
    learner = Learner(Logistic(), FEATURES, classes=classes)
    result = learner.run(labels).query("scored")
    assert set(result.prediction) == {-1, 1}
    assert learner.scores.model > 0.75
    assert ((result.probability > 0.5) == (result.prediction == 1)).all()


def test_a_model_without_probabilities(labels):
    learner = Learner(multiclass.OneVsOneClassifier(Logistic()), FEATURES)
    assert learner.run(labels).probability.isna().all()
    assert learner.scores.model > learner.scores.majority + 0.1


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_missing_feature_spoils_no_model(bad, labels):
    holed = labels.assign(momentum=labels.momentum.where(labels.index % 7 > 0, bad))
    river = Learner(StandardScaler() | Logistic(), FEATURES, target="meta")
    assert river.run(holed).probability.notna().all()
    assert river.scores.model > 0.7 and river.scores.skipped == 0
    scikit = Learner(SGDClassifier(random_state=0), FEATURES, target="meta", batch=20)
    assert not scikit.run(holed).scored[holed.index % 7 == 0].any()
    assert scikit.scores.skipped == (holed.index % 7 == 0).sum()


def test_a_scikit_pipeline_scales_by_what_it_has_learned(labels):
    def run(scale):
        model = make_pipeline(
            preprocessing.StandardScaler(), SGDClassifier(alpha=0.05, random_state=0)
        )
        result = Learner(model, FEATURES, batch=10).run(labels.assign(hint=labels.hint * scale))
        return model, result.prediction

    (model, plain), (_, scaled) = run(1), run(1024)
    assert plain.equals(scaled)
    assert model.score(labels[FEATURES].to_numpy(), labels.label) > 0.55


def test_a_fitted_scikit_model_keeps_its_classes_and_a_weight_of_zero_is_no_error(labels):
    model = SGDClassifier(random_state=0).fit([[0, 0, -1], [0, 0, 1]], [-1, 1])
    learner = Learner(model, FEATURES, weight="w")
    result = learner.run(labels.head(60).assign(w=np.arange(60) % 2))
    assert set(result.prediction) == {-1, 1}


@pytest.mark.filterwarnings("error")
def test_a_model_fitted_on_a_frame_keeps_its_columns(labels):
    model = SGDClassifier(random_state=0).fit(labels[FEATURES], labels.label)
    assert Learner(model, FEATURES, batch=np.int64(50)).run(labels).prediction.notna().all()
    with pytest.raises(ValueError, match="same order"):
        Learner(model, FEATURES[::-1]).run(labels)


def test_a_numpy_nan_in_a_dict_spoils_no_model(labels):
    dicts = [{"hint": hint, "hole": np.float32("nan")} for hint in labels.hint]
    result = Learner(Logistic(), target="meta").run(labels.assign(features=dicts))
    assert result.probability.notna().all()


def test_text_is_no_feature_for_scikit_learn(labels):
    with pytest.raises(sl.InputError, match="features that are numbers"):
        Learner(SGDClassifier(), ["symbol"]).run(labels)


def as_dicts(labels, spoil):
    dicts = labels[["change", "hint"]].to_dict("records")
    for place in range(0, len(dicts), 7):
        dicts[place]["hint"] = spoil(dicts[place]["hint"])
    return labels.drop(columns=FEATURES).assign(features=dicts)


@pytest.mark.parametrize(
    "model",
    [StandardScaler() | Logistic(), naive_bayes.GaussianNB(), SGDClassifier(random_state=0)],
)
def test_a_quoted_number_is_that_number_and_other_junk_is_missing(model, labels):
    def run(spoil):
        learner = Learner(copy.deepcopy(model), ["change", "hint"], target="meta", batch=20)
        return learner.run(as_dicts(labels, spoil))

    assert run(repr).equals(run(float))
    missing = run(lambda _: None)
    assert missing.scored.sum() > 300
    for junk in "n/a", "", [1], {"a": 1}, 10**400, 1e300, "nan":
        assert run(lambda _, junk=junk: junk).equals(missing)


def test_words_reach_a_model_that_takes_them(labels):
    words = labels.assign(hint=np.where(labels.hint > 0, "up", "7"))
    learner = Learner(OneHotEncoder() | Logistic(), ["hint"], target="meta")
    learner.run(words)
    assert set(learner.model[1].weights) == {"hint_up", "hint_7"}


def boosted(x, y):
    return lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(x, y)


@pytest.mark.parametrize(
    "fit", [RandomForestClassifier(5).fit, HistGradientBoostingClassifier(max_iter=3).fit, boosted]
)
def test_a_fitted_model_that_cannot_learn_predicts_and_is_scored(fit, labels, tmp_path):
    holed = labels.assign(momentum=labels.momentum.where(labels.index % 7 > 0))
    model = fit(holed[FEATURES][::2], holed.label[::2])
    Learner(model, trained_until="2019-01-01").save(tmp_path / "file")
    learner = Learner.load(tmp_path / "file")
    said = learner.run(holed)
    assert said.prediction.tolist() == model.predict(holed[FEATURES]).tolist()
    np.testing.assert_allclose(said.probability, model.predict_proba(holed[FEATURES])[:, -1])
    assert learner.scores.model == (said.prediction == said.label)[said.scored].mean() > 0.6
    with pytest.raises(sl.ConfigError, match="in that order"):
        Learner(model, FEATURES[::-1])
    with pytest.raises(sl.ConfigError, match="unlike 'meta'"):
        Learner(model, target="meta")


def test_lightgbms_own_booster(labels):
    model = boosted(labels[FEATURES], labels.meta)
    said = Learner(model.booster_, target="meta").run(labels)
    assert said.prediction.tolist() == model.predict(labels[FEATURES]).tolist()
    with pytest.raises(sl.ConfigError, match="classes"):
        Learner(model.booster_)


@pytest.mark.parametrize("target", ["meta", "label", "ret"])
def test_a_booster_that_regresses_gives_values_and_no_probability(labels, target):
    rules = {"objective": "regression", "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(rules, lightgbm.Dataset(labels[FEATURES], labels.label), 20)
    loaded = lightgbm.Booster(model_str=booster.model_to_string())
    said = Learner(loaded, target=target).run(labels)
    assert said.prediction.tolist() == booster.predict(labels[FEATURES]).tolist()
    assert said.probability.isna().all()


def test_outputs_that_are_no_probabilities_are_refused(labels):
    class Margins:
        def predict(self, table):
            return table[:, 0] - 0.87

    with pytest.raises(sl.ConfigError, match="not probabilities"):
        Learner(Margins(), FEATURES, target="meta")


@pytest.mark.parametrize("is_fitted", [False, True])
def test_an_absent_feature_stops_a_table_at_its_start_and_later_gets_no_answer(is_fitted, labels):
    names = ["change", "hint"]
    model = boosted(labels[names], labels.meta) if is_fitted else Logistic()
    learner = Learner(model, np.array(names), target="meta")
    table = labels.drop(columns=FEATURES)
    with pytest.raises(sl.InputError, match=r"lacks the features \['hint'\], and has \['change'\]"):
        learner.run(table.assign(features=labels[["change"]].to_dict("records")))
    dicts = labels[names].to_dict("records")
    dicts[50:53] = None, {"change": 1, "HINT": 1}, {"change": 1, "hint": None}
    said = learner.run(table.assign(features=dicts))
    assert np.flatnonzero(said.prediction.isna()).tolist() == [50, 51]
    assert learner.scores.skipped == 2


@pytest.mark.parametrize("form", ["estimator", "booster", "text"])
def test_lightgbm_gets_its_categories(form, labels):
    sector = np.where(labels.hint > 0, "tech", np.where(labels.hint > -1, "oil", "bank"))
    table = labels.assign(sector=sector, size=np.where(labels.change > 0, 50, 10))
    kinds = dict.fromkeys(["sector", "symbol", "size"], "category")
    names = ["sector", "momentum", "symbol", "size"]
    model = boosted(table[names].astype(kinds), table.meta)
    given = {
        "estimator": model,
        "booster": model.booster_,
        "text": lightgbm.Booster(model_str=model.booster_.model_to_string()),
    }
    # One sector is gone, one is new, and some are missing.
    table["sector"] = table.sector.replace("bank", "air").where(table.index % 9 > 0)
    expected = model.predict_proba(table[names].astype(kinds))[:, 1]
    assert np.ptp(expected) > 0.2
    for frame in table, table.astype(kinds):
        said = Learner(given[form], target="meta").run(frame)
        np.testing.assert_array_equal(said.probability, expected)


def test_columns_that_cannot_be_matched_to_a_fit_are_refused(labels):
    ordered = labels[FEATURES].assign(hint=pd.qcut(labels.hint, 2, labels=["low", "high"]))
    with pytest.raises(sl.ConfigError, match="unordered pandas category"):
        Learner(boosted(ordered, labels.label))
    nameless = boosted(labels[FEATURES].to_numpy(), labels.label).booster_
    with pytest.raises(sl.ConfigError, match="names of its columns"):
        Learner(nameless)
    with pytest.raises(sl.ConfigError, match=r"fitted on 3 columns, not \['hint'\]"):
        Learner(nameless, ["hint"])
    with pytest.raises(sl.ConfigError, match=r"fitted on \['change', "):
        Learner(boosted(labels[FEATURES], labels.label), FEATURES[::-1])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (SGDClassifier(), {"features": ["hint", "ret"]}, "'ret' is final only when"),
        (SGDClassifier(), {"features": ["bars"]}, "look-ahead"),
        (SGDClassifier(), {"features": ["entry"]}, "make close a feature"),
        (SGDClassifier(), {"features": ["uniqueness"]}, "look-ahead"),
        (SGDClassifier(), {"features": ["y"], "target": "y"}, "look-ahead"),
        (SGDClassifier(), {"features": []}, "at least one"),
        (SGDClassifier(), {"features": None}, "names of its columns.*--features"),
        (SGDClassifier(), {"target": "ret"}, "name the values of 'ret'"),
        (SGDClassifier(), {"classes": [1]}, "two or more"),
        (SGDClassifier(), {"weight": True}, "name of a column"),
        (SGDClassifier(), {"batch": 0}, "batch"),
        (SGDClassifier, {}, "pass an instance"),
        (RandomForestClassifier(), {}, "has no partial_fit"),
        (StandardScaler(), {}, "neither"),
    ],
)
def test_bad_settings(model, settings, message):
    with pytest.raises(sl.ConfigError, match=message):
        Learner(model, **{"features": FEATURES, **settings})
