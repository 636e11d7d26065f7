"""No look-ahead: the future changes nothing, noise cannot be learned, and a signal can."""

import numpy as np
import pandas as pd
import pytest
from river import dummy, linear_model, multiclass, naive_bayes, neighbors, preprocessing, tree
from sklearn.linear_model import SGDClassifier

import streamlabel as sl
from streamlabel.learn import Learner
from tests.learn.cases import FEATURES, Witness, market, two_intervals, two_markets

MODELS = {
    "logistic": lambda: (
        preprocessing.StandardScaler()
        | multiclass.OneVsRestClassifier(linear_model.LogisticRegression())
    ),
    "tree": tree.HoeffdingTreeClassifier,
    "bayes": naive_bayes.GaussianNB,
    "neighbours": lambda: neighbors.KNNClassifier(engine=neighbors.LazySearch(window_size=25)),
    "sgd": lambda: SGDClassifier(loss="log_loss", alpha=0.01, random_state=0),
    "last label": dummy.NoChangeClassifier,
}
#: Profit and stop are equally likely under these, so chance is one half.
FAIR = {"returns": "log", "timeout": "sign"}


def learner_of(name, **settings):
    return Learner(MODELS[name](), FEATURES, batch=40 if name == "sgd" else 1, **settings)


@pytest.mark.parametrize("events", ["every_bar", "cusum", "signal"])
@pytest.mark.parametrize("name", ["logistic", "tree", "sgd"])
def test_changing_the_future_changes_nothing_earlier(name, events):
    bars, other = market(0, 300, edge=1), market(1, 300, edge=-1)
    cut = bars.time[600]
    changed = pd.concat([bars[bars.time <= cut], other[other.time > cut]])
    results = []
    for version in bars, changed:
        if events == "signal":
            version = version.assign(side=np.sign(version.change.round()))
        labels = sl.label(version, features=FEATURES, events=events, weights=True)
        said = learner_of(name, weight="uniqueness").run(labels).drop(columns=["end", "label"])
        results.append((labels.set_index(["symbol", "start"]), said.set_index(["symbol", "start"])))
    (labels, said), (other_labels, other_said) = results
    pd.testing.assert_frame_equal(
        labels.query("end <= @cut"), other_labels.query("end <= @cut"), check_exact=True
    )
    # Predictions hold up to the cut itself, also for the windows whose labels the change altered.
    earlier = said.query("start <= @cut")
    pd.testing.assert_frame_equal(earlier, other_said.query("start <= @cut"), check_exact=True)
    assert earlier.probability.nunique() > 20
    assert not labels.ret[earlier.index].equals(other_labels.ret[earlier.index])


@pytest.fixture(scope="module")
def walks():
    """Symbols that move together, so that one's future would give away another's."""
    return [
        sl.label(market(seed, 400, common=0.8), features=FEATURES, **FAIR) for seed in range(12)
    ]


def edge_over_chance(accuracies):
    """The mean's distance from a half, in standard errors over independent markets."""
    return (np.mean(accuracies) - 0.5) / (np.std(accuracies, ddof=1) / len(accuracies) ** 0.5)


@pytest.mark.parametrize("name", MODELS)
def test_on_a_random_walk_no_learner_beats_chance(name, walks):
    learners = [learner_of(name) for _ in walks]
    for learner, labels in zip(learners, walks, strict=True):
        learner.run(labels)
    for who in "model", "majority", "last_label":
        accuracies = [getattr(learner.scores, who) for learner in learners]
        assert edge_over_chance(accuracies) < 3 and np.mean(accuracies) < 0.525


@pytest.mark.parametrize("name", ["neighbours", "last label"])
def test_the_same_walks_can_be_beaten_by_revealing_labels_early(name, walks):
    accuracies = []
    for labels in walks:
        learner = learner_of(name)
        learner.run(labels.assign(end=labels.start + pd.Timedelta("1s")))
        accuracies.append(learner.scores.model)
    assert edge_over_chance(accuracies) > 6 and np.mean(accuracies) > 0.55


class Copycat:
    """Says of each symbol what it last learned of any other."""

    def __init__(self):
        self.last = {}

    def learn_one(self, x, y):
        self.last[x["symbol"]] = y

    def predict_one(self, x):
        return next((y for symbol, y in self.last.items() if symbol != x["symbol"]), None)


NEXT_BAR = {"profit": 0, "stop": 0, "horizon": 1, "timeout": "sign", "volatility": 0.01}
ZONES = [("UTC", "UTC"), ("Asia/Tokyo", "America/New_York")]


@pytest.mark.parametrize("zones", ZONES)
def test_new_yorks_close_does_not_give_away_tokyos_next(zones):
    bars = two_markets(0, 1500, zones)
    labels = sl.label(bars, features=["row", "hour"], **NEXT_BAR)
    tokyo = labels[labels.symbol == "TOKYO"]
    same_date = labels[labels.symbol == "NY"].label.shift().to_numpy()
    assert (tokyo.label == same_date).mean() > 0.68  # the temptation
    said = Learner(Copycat(), ["symbol"]).run(labels).query("scored and symbol == 'TOKYO'")
    assert len(said) > 1490
    assert (said.prediction == said.label).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("columns", [None, ["end", "label"]])
@pytest.mark.parametrize("zones", ZONES)
def test_no_prediction_knows_a_bar_that_closed_after_its_own(zones, columns):
    bars = two_markets(1, 320, zones)
    labels = sl.label(bars, features=["row", "hour"], columns=columns, **NEXT_BAR).set_index("row")
    model = Witness()
    Learner(model, ["row"]).run(labels.reset_index())
    for row in labels.index[labels.index >= 6]:
        learned_until = labels.hour[list(model.knew(row))].max() + 24
        assert labels.hour[row] - 72 < learned_until <= labels.hour[row]


def test_a_daily_bar_does_not_give_away_its_hours():
    labels = sl.label(two_intervals(0, days=300), **NEXT_BAR)
    hours = labels[labels.symbol == "H"]
    days = labels[labels.symbol == "D"].set_index("end").label
    assert (hours.label == hours.start.dt.floor("D").map(days)).mean() > 0.54  # the temptation
    said = Learner(Copycat(), ["symbol"]).run(labels).query("scored and symbol == 'H'")
    assert (said.prediction == said.label).mean() == pytest.approx(0.5, abs=0.02)


def test_drift_is_quiet_on_noise_and_sounds_when_the_signal_turns():
    def drifts(bars):
        labels = sl.label(bars, features=FEATURES, horizon=3, **FAIR).sort_values("start")
        learner = Learner(naive_bayes.GaussianNB(), ["hint"])
        for first in range(0, len(labels), 600):
            learner.run(labels.iloc[first : first + 600])
            yield learner.drift
        assert learner.rolling.scored == 1000 < learner.scores.scored

    bars = market(0, 2000, edge=1.5, common=0.8)
    assert 0 < np.nanmax(np.abs(list(drifts(bars)))) < 4
    bars.loc[4500:, "hint"] *= -1
    assert np.nanmax(list(drifts(bars))) > 8


@pytest.mark.parametrize("name", ["logistic", "tree", "bayes", "sgd"])
def test_a_planted_signal_is_learned(name):
    learner = learner_of(name)
    learner.run(sl.label(market(0, 1000, edge=1.5), features=FEATURES, horizon=3, **FAIR))
    scores = learner.scores
    assert scores.model > 0.62 and max(scores.majority, scores.last_label) < 0.54


def test_repeating_the_last_label_on_aapl(market_data):
    bars = pd.read_csv(market_data / "aapl_daily.csv")
    bars = bars[bars.Date < "2010-12-30"]
    labels = sl.label(bars, touch="close", min_periods=2).query("label != 0")
    revealed_at_entry = (labels.label == labels.label.shift()).mean()
    learner = Learner(dummy.NoChangeClassifier(), ["volatility"])
    learner.run(labels)
    assert revealed_at_entry == pytest.approx(0.864, abs=0.0005)
    assert learner.scores.model == learner.scores.last_label == pytest.approx(0.502, abs=0.0005)
