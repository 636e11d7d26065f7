"""A model is never scored on windows that it may have been fitted to."""

import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
from river import linear_model
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import SGDClassifier

import streamlabel as sl
from streamlabel.client.replay import replay
from streamlabel.learn import Learner
from tests.brokers import Mosquitto
from tests.learn.cases import FEATURES, market
from tests.service.helpers import service, take

BARS = market(0, 300, symbols=2)
FITS = {
    "forest": lambda x, y: RandomForestClassifier(10, random_state=0).fit(x, y),
    "histogram": lambda x, y: HistGradientBoostingClassifier(max_iter=2, random_state=0).fit(x, y),
    "lightgbm": lambda x, y: lightgbm.LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1).fit(
        x, y
    ),
    "booster": lambda x, y: FITS["lightgbm"](x, y).booster_,
    "online": lambda x, y: SGDClassifier(random_state=0).fit(x, y),
}


@pytest.fixture(scope="module")
def labels():
    return sl.label(BARS, features=FEATURES, horizon=3, profit=1, stop=1)


def fit(kind, labels):
    return FITS[kind](labels[FEATURES], labels.label)


def test_a_forest_that_has_memorised_noise_shows_no_skill(labels):
    past = labels[labels.start < "2020-01-09"]
    learner = Learner(fit("forest", past), trained_until=past.end.max())
    said = learner.run(labels)
    is_later = labels.start > past.end.max()
    hits = said.prediction == labels.label
    assert said.scored.equals(is_later) and hits.mean() > 0.7
    assert learner.scores.model == hits[is_later].mean() < 0.45
    assert learner.scores.in_sample == (~is_later).sum()
    assert f"trained until {past.end.max():%Y-%m-%dT%H}" in str(learner.scores)


@pytest.mark.parametrize("kind", FITS)
def test_without_a_date_no_table_is_scored(kind, labels, tmp_path):
    Learner(fit(kind, labels), batch=100).save(tmp_path / "file")
    learner = Learner.load(tmp_path / "file")
    said = learner.run(labels)
    assert said.prediction.notna().all() and not said.scored.any()
    assert (learner.scores.scored, learner.scores.in_sample) == (0, len(labels))
    assert "give trained_until" in str(learner.scores)


def test_the_date_is_of_the_kind_of_the_tables_times(labels):
    def run(table, until):
        model = linear_model.SoftmaxRegression()
        return Learner(model, FEATURES, trained_until=until).run(table).scored

    hours = {name: (labels[name] - BARS.time[0]) // pd.Timedelta("1h") for name in ("start", "end")}
    counted = labels.assign(**hours)
    assert run(counted, np.int64(48)).equals(run(labels, "2020-01-03"))
    for table, until in (labels, 2020), (counted, "2020-01-03"), (labels, pd.NaT):
        with pytest.raises(sl.ConfigError, match="trained_until"):
            run(table, until)


@pytest.mark.parametrize("kind", sorted(FITS.keys() - {"online"}))
def test_only_the_same_fit_and_date_keep_the_scores(kind, labels, tmp_path):
    def resumed(model, until="2020-01-06"):
        learner = Learner(model, trained_until=until)
        learner.resume(tmp_path / "file")
        return learner.scores

    stored = pickle.dumps(fit(kind, labels[:100]))
    old = Learner(pickle.loads(stored), trained_until="2020-01-06")
    old.run(labels)
    old.save(tmp_path / "file")
    assert resumed(pickle.loads(stored)).model == old.scores.model > 0
    assert resumed(fit(kind, labels[:100])).model == old.scores.model
    assert resumed(fit(kind, labels[:99])).scored == 0
    assert resumed(pickle.loads(stored), "2020-01-07").scored == 0


@pytest.mark.slow
def test_a_fit_is_the_same_in_another_process(labels, tmp_path):
    kinds = sorted(FITS.keys() - {"online"})
    for kind in kinds:
        model = fit(kind, labels[:100])
        (tmp_path / f"{kind}.pickle").write_bytes(pickle.dumps(model))
        learner = Learner(model, trained_until="2020-01-06")
        learner.run(labels)
        learner.save(tmp_path / kind)
    program = f"""
import pickle
from streamlabel.learn import Learner
for kind in {kinds}:
    learner = Learner(pickle.load(open(kind + ".pickle", "rb")), trained_until="2020-01-06")
    learner.resume(kind)
    assert learner.scores.scored, kind
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


async def test_live_each_fit_is_scored_from_when_it_was_first_seen(labels, tmp_path, monkeypatch):
    path = tmp_path / "learner"
    rules = sl.Config(horizon=3, profit=1, stop=1)

    async def start(model, hour, bars_until):
        now = BARS.time[2 * hour]
        with monkeypatch.context() as patch:
            patch.setattr("time.time", now.timestamp)
            learner = Learner(model)
            if path.exists():
                learner.resume(path)
        await replay(BARS[: 2 * bars_until], broker.url, features=FEATURES)
        await take(None, learner.follow(broker.url, checkpoint=path, forever=False))
        return learner.scores

    def resolved(after, before):
        hours = BARS.time.unique()
        return labels[(labels.start > hours[after]) & (labels.end < hours[before])]

    old, new = fit("forest", labels[:50]), fit("forest", labels[:60])
    with Mosquitto(tmp_path / "broker") as broker:
        async with service(broker.url, tmp_path, rules):
            assert (await start(old, 60, 100)).scored == len(resolved(60, 100))
            assert (await start(old, 120, 150)).scored == len(resolved(60, 150))
            # By this clock the old fit's open windows are late enough, and still do not count.
            scores = await start(new, 140, 200)
    own = resolved(149, 200)
    assert scores.scored == len(own) and scores.unscored > 0
    assert scores.model == new.score(own[FEATURES], own.label)
