"""No look-ahead: the future changes nothing, noise cannot be learned, and a signal can."""

import numpy as np
import pandas as pd
import pytest
from river import dummy, linear_model, multiclass, naive_bayes, neighbors, preprocessing, tree
from sklearn.linear_model import SGDClassifier

import streamlabel as sl
from streamlabel.learn import Learner
from tests.learn.cases import FEATURES, market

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
