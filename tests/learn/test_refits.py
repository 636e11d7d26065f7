"""`Learner(refit=...)` on a table, against a walk-forward loop in plain pandas."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from msgspec.structs import asdict
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import streamlabel as sl
from streamlabel.errors import ConfigError, InputError, StateError
from streamlabel.learn import Learner, training_set
from tests.learn.cases import FEATURES, market, share_stamps, two_intervals

HOUR = pd.Timedelta("1h")
NAMES = sorted(FEATURES)


def boosted():
    return LGBMClassifier(n_estimators=5, min_child_samples=5, n_jobs=1, verbose=-1)


class Fragile(GaussianNB):
    """Fails on a training set whose size is within `failing`."""

    failing = range(0)

    def fit(self, x, y):
        if len(x) in self.failing:
            raise MemoryError("no room")
        return super().fit(x, y)


def by_hand(labels, model, names, refit, lookback=None, target="label", weight=None, nan=True):
    """For hourly bars, which have closed an hour after their stamp."""
    said = pd.DataFrame({"prediction": np.nan, "version": ""}, labels.index)
    said["probability"] = np.nan
    labels = labels.assign(symbol=labels.symbol.astype(str))
    labels = labels.sort_values(["end", "symbol", "start"])
    words = [name for name in names if labels[name].dtype.kind not in "fi"]
    for time, test in labels.groupby(labels.start.dt.floor(refit)):
        train = labels[labels.end + HOUR <= time]
        if isinstance(lookback, int):
            train = train.tail(lookback)
        elif lookback:
            train = train[train.end + HOUR > time - pd.Timedelta(lookback)]
        if not nan:
            train, test = train.dropna(subset=names), test.dropna(subset=names)
        if train[target].nunique() < 2:
            continue
        x = train[names].astype(dict.fromkeys(words, "category"))
        fit = clone(model).fit(x, train[target], **({weight: train.uniqueness} if weight else {}))
        new = test[names].copy()
        for name in words:
            new[name] = new[name].where(new[name].isin(x[name])).astype(x[name].dtype)
        said.loc[test.index, "prediction"] = fit.predict(new)
        if target == "label":
            odds = pd.DataFrame(fit.predict_proba(new), test.index, fit.classes_)
            said.loc[test.index, "probability"] = odds.get(1, 0.0)
        said.loc[test.index, "version"] = time.strftime("%Y-%m-%dT%H:%M:%SZ")
    return said


def assert_same(said, expected, names=("prediction", "probability")):
    assert expected.prediction.notna().sum() > 100
    for name in names:
        np.testing.assert_allclose(said[name], expected[name], rtol=1e-9, err_msg=name)
    versions = [frame.version.astype(object).fillna("").tolist() for frame in (said, expected)]
    assert versions[0] == versions[1]


@pytest.fixture(scope="module")
def labels():
    bars = market(0, 300, symbols=4, edge=1)
    bars = bars[(bars.symbol != "S0") | (bars.row > 500)]
    bars["sector"] = bars.symbol.map({"S0": "banks", "S1": "oil", "S2": "oil", "S3": None})
    bars.loc[bars.row % 17 == 0, "momentum"] = np.nan
    return sl.label(bars, features=[*FEATURES, "sector"], weights=True, horizon=1, stop=0.5)


SCALED = make_pipeline(StandardScaler(copy=False), LogisticRegression())
ENCODED = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["symbol"]), remainder=SimpleImputer()
    ),
    Ridge(),
)


@pytest.mark.parametrize(
    ("model", "names", "options", "hand"),
    [
        (boosted(), [*NAMES, "sector", "symbol"], {}, {}),
        (boosted(), NAMES, {"lookback": "4D"}, {"weight": "sample_weight"}),
        (boosted(), NAMES, {"lookback": 150}, {}),
        (SCALED, ["change", "hint"], {}, {"weight": "logisticregression__sample_weight"}),
        (GaussianNB(), NAMES, {}, {"nan": False}),
        (ENCODED, [*NAMES, "symbol"], {"target": "ret"}, {}),
    ],
)
def test_it_equals_a_loop_written_by_hand(model, names, options, hand, labels):
    labels = labels.sample(frac=1, random_state=0)
    weight = "uniqueness" if "weight" in hand else None
    said = Learner(model, names, refit="2D", weight=weight, **options).run(labels)
    if model is SCALED:
        model = clone(model).set_params(standardscaler__copy=True)
    assert_same(said, by_hand(labels, model, names, "2D", **options, **hand))


def test_it_takes_the_features_that_label_copied_and_no_column_added_later():
    bars = market(1, 400, edge=1)
    labels = sl.label(bars, features=FEATURES, indicators=["ret:5"], unresolved=True)
    learner = Learner(boosted(), refit="4D")
    said = learner.run(labels.assign(answer=labels.label))
    assert learner.features == learner.model.feature_name_ == [*NAMES, "ret_5"]
    resolved = labels.label.notna()
    expected = by_hand(labels[resolved].astype({"label": int}), boosted(), learner.features, "4D")
    assert_same(said[resolved], expected)
    assert said.prediction[~resolved].notna().all()
    with pytest.raises(InputError, match="no features"):
        Learner(boosted(), refit="4D").run(sl.label(bars).assign(answer=1.0))


def test_a_signal_that_opens_no_window_gets_no_prediction_and_changes_no_other():
    bars = market(1, 400, symbols=3, edge=1).assign(side=1)
    bars = bars[(bars.symbol != "S2") | (bars.row > 300)]
    labels = sl.label(bars, events="signal", features=FEATURES, unresolved=True)
    labels = labels.sample(frac=1, random_state=0)
    is_early = labels.reason.isin(["warmup"])
    assert (labels.symbol[is_early] == "S2").any()
    said, expected = (Learner(boosted(), refit="4D").run(x) for x in (labels, labels[~is_early]))
    assert said.probability[is_early].isna().all() and not said.scored[is_early].any()
    assert expected.scored.sum() > 100
    pd.testing.assert_frame_equal(said[~is_early], expected)


def untidy(seed):
    rng = np.random.default_rng(seed)
    bars = market(seed, 500, symbols=[1, 4, 3][seed % 3], missing=0.2)
    bars = bars[(bars.symbol == "S0") | (bars.row > 300 * (seed % 2))]
    if seed % 4 == 1:
        bars = share_stamps(bars, seed)
    if seed % 4 == 2:
        bars = two_intervals(seed, 30)
        bars = bars[(bars.symbol == "D") | (bars.row > 155)]
    rules = {"volatility": 0.01, "horizon": 4, "unresolved": seed % 2 == 0}
    labels = sl.label(bars, features=FEATURES, **rules)
    return labels.assign(w=rng.integers(0, 4, len(labels))).sample(frac=1, random_state=seed)


@pytest.mark.parametrize("seed", range(12))
def test_whole_columns_give_what_the_trainers_own_steps_do(seed, monkeypatch):
    """Features in dicts go label by label, as live. So does a second table, from either state."""
    monkeypatch.setattr(training_set, "BLOCK", 32)
    labels = untidy(seed)
    options = [{"classes": (-1, 1)}, {"target": "ret"}, {"lookback": "3D"}, {"lookback": 60}]
    options = {**options[seed // 3], "trained_until": "2020-01-06" if seed % 5 == 0 else None}
    model = make_pipeline(SimpleImputer(), Ridge()) if "target" in options else GaussianNB()
    fast, slow = (Learner(model, NAMES, refit="2D", weight="w", **options) for _ in range(2))
    is_early = labels.start < "2020-01-15"
    for part in labels[is_early], labels[~is_early]:
        in_dicts = part.assign(features=part[NAMES].to_dict("records")).drop(columns=NAMES)
        pd.testing.assert_frame_equal(fast.run(part), slow.run(in_dicts), rtol=1e-9)
        assert slow.scores.scored > 20
        for name in "scores", "rolling":
            expected = pytest.approx(asdict(getattr(slow, name)), nan_ok=True)
            assert asdict(getattr(fast, name)) == expected
        assert list(fast.scores_by_version) == list(slow.scores_by_version)
        for version, scores in slow.scores_by_version.items():
            expected = pytest.approx(asdict(scores), nan_ok=True)
            assert asdict(fast.scores_by_version[version]) == expected


def test_drift_and_error_of_a_long_table_equal_those_of_single_steps():
    bars = market(3, 2500, symbols=2)
    in_dicts = bars.assign(features=bars[NAMES].to_dict("records"))
    fast, slow = (Learner(GaussianNB(), refit="20D") for _ in range(2))
    fast.run(sl.label(bars, features=NAMES))
    slow.run(sl.label(in_dicts))
    assert fast.scores == slow.scores and fast.scores.error > 0
    assert fast.drift == pytest.approx(slow.drift)


def test_a_fit_that_fails_is_named_and_the_last_good_one_goes_on(labels, monkeypatch, caplog):
    whole = Learner(Fragile(), ["hint"], refit="2D").run(labels)
    monkeypatch.setattr(Fragile, "failing", range(250, 400))
    said = Learner(Fragile(), ["hint"], refit="2D").run(labels)
    (lost,) = set(whole.version.dropna()) - set(said.version.dropna())
    assert f"the fit of {lost} failed: MemoryError: no room" in caplog.text
    before = max(version for version in whole.version.dropna() if version < lost)
    assert set(said.version[whole.version == lost]) == {before}
    assert said.probability[whole.version != lost].equals(whole.probability[whole.version != lost])
    monkeypatch.setattr(Fragile, "failing", range(10**6))
    with pytest.raises(InputError, match=r"no fit succeeded.*no room"):
        Learner(Fragile(), ["hint"], refit="2D").run(labels)


def test_junk_among_numbers_is_missing_and_a_quoted_number_is_read(labels):
    is_junk = np.arange(len(labels)) % 7 == 3
    untidy = labels.assign(hint=labels.hint.map(repr).where(~is_junk, "n/a"))
    said = Learner(boosted(), ["hint"], refit="2D").run(untidy)
    tidy = labels.assign(hint=labels.hint.where(~is_junk))
    assert_same(said, by_hand(tidy, boosted(), ["hint"], "2D"))


def test_one_class_or_no_label_gives_no_fit(labels):
    one_class = labels.assign(label=labels.label.where(labels.end > "2020-01-06", 1))
    said = Learner(LogisticRegression(), ["hint"], refit="1D").run(one_class)
    assert said.version.dropna().astype(str).min() == "2020-01-07T00:00:00Z"
    for table in labels.iloc[:0], labels.iloc[:1], labels.assign(label=7):
        assert Learner(LogisticRegression(), ["hint"], refit="1D").run(table).version.isna().all()


def test_a_model_without_a_seed_gives_the_same_fit_twice(labels):
    model = RandomForestClassifier(2)
    first, second = (
        Learner(model, NAMES, target="outcome", refit="5D").run(labels) for _ in range(2)
    )
    assert first.equals(second) and {"stop", "profit"} <= set(first.prediction)


def test_an_earlier_fit_can_be_pinned_and_outlasts_later_ones(labels, tmp_path):
    is_early = labels.start < "2020-01-05"
    learner = Learner(GaussianNB(), ["hint"], refit="12h")
    learner.run(labels[is_early])
    old = learner.versions[-2]
    learner.pin(old)
    fit = learner.model
    learner.save(tmp_path / "learner")
    learner = Learner.load(tmp_path / "learner")
    later = labels[labels.start > "2020-01-06"]
    said = learner.run(later)
    assert set(said.version) == {old}
    assert (said.prediction == fit.predict(later[["hint"]])).all()
    assert len(learner.versions) == 11 and learner.versions[0] == old
    learner.pin(None)
    assert learner.model.class_count_.sum() > 3 * fit.class_count_.sum()
    with pytest.raises(ConfigError, match=old):
        learner.pin("yesterday")


def test_a_checkpoint_writes_each_block_once_and_keeps_a_bounded_number(tmp_path, monkeypatch):
    monkeypatch.setattr(training_set, "BLOCK", 50)
    labels = sl.label(market(2, 1500), features=["hint"], horizon=1)
    path, folder = tmp_path / "learner", tmp_path / "learner.fits"
    learner = Learner(GaussianNB(), refit="1000D", lookback=200)
    files = {}
    for _, part in labels.groupby(labels.start.dt.floor("2D")):
        learner.run(part)
        learner.save(path)
        for file in folder.glob("*"):
            written = file.stat().st_mtime_ns
            assert files.setdefault(file, written) == written
        assert len(list(folder.glob("*"))) <= 2 * 200 / 50 + 2
    assert len(files) > 80
    next(folder.iterdir()).unlink()
    with pytest.raises(StateError, match="keep that folder"):
        Learner.load(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"refit": "monthly"}, "refit: 'monthly' is not a duration"),
        ({"refit": 30}, "refit: must be a duration"),
        ({"lookback": "30D"}, "lookback: needs refit"),
        ({"refit": "1D", "lookback": 0}, "lookback: must be"),
        ({"refit": "1D", "batch": 5}, "batch"),
        ({"refit": "1D", "weight": "uniqueness"}, "takes no sample_weight"),
        ({}, "give refit"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        Learner(KNeighborsClassifier(), NAMES, **options)
