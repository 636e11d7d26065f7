"""Skill or luck: the margin and its error, against simulated markets and known answers."""

import math

import msgspec
import numpy as np
import pandas as pd
import pytest
from river.base import Regressor

import streamlabel as sl
from streamlabel.learn import Learner, Prediction, Scores
from streamlabel.learn.evidence import MOST_SLOTS, Evidence
from streamlabel.learn.scoring import Scoreboard
from streamlabel.times import DAY, SECOND


class Follows:
    """Predicts its one feature, and learns nothing."""

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return x["signal"]


class Estimates(Follows, Regressor):
    pass


def market(seed, bars=600, symbols=4, edge=0.0, step="D"):
    """Symbols that move together, with volatility that clusters and one slow signal for all."""
    rng = np.random.default_rng(seed)
    signal = np.where((rng.random(bars) < 0.03).cumsum() % 2, 1, -1) * rng.choice([-1, 1])
    volatility = np.exp(3 * pd.Series(rng.normal(size=bars + 99)).ewm(span=60).mean()[99:])
    shocks = 0.9 * rng.normal(size=(bars, 1)) + 0.44 * rng.normal(size=(bars, symbols))
    changes = (shocks + edge * np.roll(signal, 1)[:, None]) * volatility.to_numpy()[:, None]
    times = pd.date_range("2001-01-01", periods=bars, freq=step, tz="UTC")
    return pd.DataFrame(
        {
            "symbol": np.tile([f"S{n}" for n in range(symbols)], bars),
            "time": times.repeat(symbols),
            "close": 100 * np.exp(0.01 * changes.cumsum(axis=0)).ravel(),
            "signal": signal.repeat(symbols),
        }
    )


def labelled(bars, horizon=10, barrier=4):
    rules = {"profit": barrier, "stop": barrier, "horizon": horizon, "timeout": "sign"}
    return sl.label(bars, **rules, features=["signal"])


def learner_of(labels, target="label"):
    if target == "label":
        learner = Learner(Follows(), ["signal"], batch=100)
    else:
        learner = Learner(Estimates(), ["signal"], target=target, batch=100)
        labels = labels.assign(signal=labels.signal * 0.2 * labels[target].std())
    learner.run(labels)
    return learner


def coin_against_coin(seed, bars, symbols, horizon, step):
    """The model and both baselines are guesses of equal worth, so the true margin is 0.

    A real baseline has a choice of two, and a useless regressor loses to the mean. Both make a
    false verdict rarer, so this is the harder test.
    """
    frame = market(seed, bars, symbols, step=step)
    logs = np.log(frame.close.to_numpy()).reshape(bars, symbols)
    rose = logs[horizon:] > logs[:-horizon]
    guess = frame.signal.to_numpy().reshape(bars, symbols)[:-horizon] > 0
    stamps = frame.time.dt.as_unit("ns").astype("int64").to_numpy()[::symbols].tolist()
    evidence = Evidence(is_regressor=False)
    for bar, hits in enumerate((guess == rose).tolist()):
        for hit in hits:
            evidence.add(hit, not hit, not hit, stamps[bar], stamps[bar + horizon])
    return evidence.margin()


@pytest.mark.parametrize(
    ("bars", "symbols", "horizon", "step"),
    [(300, 5, 1, "s"), (300, 5, 5, "B"), (1200, 2, 25, "bh"), (1500, 2, 10, "W")],
)
@pytest.mark.slow
def test_the_error_is_the_spread_of_the_margin(bars, symbols, horizon, step):
    runs = [coin_against_coin(seed, bars, symbols, horizon, step) for seed in range(150)]
    margins, errors, _ = np.array([run for run in runs if not math.isnan(run.error)]).T
    assert len(margins) > 140
    assert (margins > 2 * errors).mean() <= 0.08
    assert 0.8 < np.sqrt((errors**2).mean()) / margins.std() < 1.2


def test_without_an_edge_skill_is_rare_though_the_binomial_error_finds_it_often():
    markets = [labelled(market(seed)) for seed in range(40)]
    guesses = [learner_of(labels).scores for labels in markets]
    # The best that a regressor can do on noise. It beats the mean so far in most runs.
    zeros = [learner_of(labels.assign(signal=0), "ret").scores for labels in markets]
    for runs in guesses, zeros:
        verdicts = [scores.verdict for scores in runs]
        assert verdicts.count("skill") <= 0.08 * len(runs)
        assert "too little evidence" not in verdicts
    assert np.mean([one.margin > 2 * math.sqrt(0.25 / one.scored) for one in guesses]) > 0.08


@pytest.mark.parametrize("target", ["label", "ret"])
def test_a_planted_edge_is_found_and_its_opposite_is_worse(target):
    for seed in range(3):
        labels = labelled(market(seed, 3000, 2, edge=0.15), horizon=5)
        assert learner_of(labels, target).scores.verdict == "skill"
    scores = learner_of(labels.assign(signal=-labels.signal), target).scores
    assert scores.verdict == "worse than luck"
    assert "behind the better baseline" in str(scores)


def test_the_margin_is_over_the_better_baseline():
    labels = labelled(market(1))
    learner = learner_of(labels)
    for scores in learner.scores, learner.rolling:
        best = max(scores.majority, scores.last_label)
        assert scores.margin == pytest.approx(scores.model - best)
        assert scores.judged == scores.scored
    scores = learner_of(labels, "ret").scores
    assert scores.margin == pytest.approx(min(scores.majority, scores.last_label) - scores.model)


@pytest.mark.parametrize("is_regressor", [False, True])
def test_independent_labels_have_the_error_that_a_bootstrap_gives(is_regressor):
    rng = np.random.default_rng(0)
    rows = rng.random((4000, 3)) * [1, 1.2, 3]
    rows = rows if is_regressor else (rows < 0.5) * 1.0
    errors = []
    for _ in range(10):
        evidence = Evidence(is_regressor)
        for day, row in enumerate(rng.permutation(rows).tolist()):
            evidence.add(*row, day * DAY, (day + 1) * DAY, target=(-1) ** day)
        errors.append(evidence.margin().error)
    means = np.array([rng.choice(rows, len(rows)).mean(axis=0) for _ in range(400)])
    scores = np.sqrt(means) if is_regressor else means
    assert np.mean(errors) == pytest.approx((scores[:, 0] - scores[:, 1]).std(), rel=0.12)


def test_copies_of_a_symbol_add_no_evidence():
    labels = labelled(market(2, symbols=1))
    two, ten = (
        learner_of(pd.concat([labels.assign(symbol=f"S{n}") for n in range(copies)])).scores
        for copies in (2, 10)
    )
    assert ten.scored == 5 * two.scored
    assert ten.error == pytest.approx(two.error, rel=0.05)


@pytest.mark.parametrize(("bars", "symbols", "horizon"), [(80, 100, 5), (1500, 2, 100)])
def test_many_labels_over_few_windows_lengths_are_too_little_evidence(bars, symbols, horizon):
    scores = learner_of(labelled(market(3, bars, symbols, edge=1), horizon, barrier=0)).scores
    assert scores.scored > 2000 and math.isnan(scores.error)
    assert "\ntoo little evidence: the labels cover too little time" in str(scores)


def test_memory_is_bounded_and_stamps_may_be_anywhere():
    evidence = Evidence(is_regressor=False)
    for n, known in enumerate([-(2**62), *range(0, 20_000 * SECOND, SECOND), 2**62]):
        evidence.add(n % 3 == 0, n % 2, 0, known - SECOND, known)
        assert len(evidence._slots) <= MOST_SLOTS
    margin, error, judged = evidence.margin()
    assert judged == 20_002 and margin == pytest.approx(-1 / 6, abs=1e-3) and error < 0.01


def scoreboards(count, as_released=False):
    """One that scored every label, and one that was restored before the last 500."""
    rng = np.random.default_rng(4)
    whole = Scoreboard(is_regressor=False)
    boards = [whole]
    for day in range(count):
        if day == count - 500:
            state = msgspec.msgpack.decode(msgspec.msgpack.encode(whole.state()))
            boards.append(Scoreboard(is_regressor=False))
            if as_released:
                del state["evidence"]
                state["latest"] = [row[:3] for row in state["latest"]]
            boards[1].restore(state)
        guess = 1 if day < count - 500 else int(rng.integers(2))
        majority, last_label = rng.integers(2, size=2).tolist()
        made = Prediction(
            "A", day * DAY, prediction=guess, majority=majority, last_label=last_label
        )
        for board in boards:
            board.score(made, 1, (day + 3) * DAY)
    return boards


def test_the_evidence_goes_through_a_checkpoint():
    whole, restored = scoreboards(2000)
    assert restored.total() == whole.total() and whole.total().verdict == "skill"
    assert restored.rolling() == whole.rolling() and whole.rolling().verdict == "skill"


def test_labels_that_were_stored_without_times_are_not_judged():
    whole, restored = scoreboards(2000, as_released=True)
    assert restored.total().model == whole.total().model > 0.85
    for scores in restored.total(), restored.rolling():
        assert (scores.judged, scores.verdict) == (500, "could be luck")
        assert str(scores).endswith("on the 500 labels since the upgrade")


@pytest.mark.parametrize(
    ("metric", "margin", "error", "words"),
    [
        ("accuracy", 0.021, 0.01, "skill: 2.10 points ahead of"),
        ("accuracy", 0.02, 0.01, "could be luck: 2.00 points ahead of"),
        ("accuracy", 0.0, 0.0, "could be luck: 0.00 points ahead of"),
        ("rmse", -0.00123, 0.0005, "worse than luck: 0.00123 behind"),
    ],
)
def test_the_verdict_in_words(metric, margin, error, words):
    scores = Scores(metric, 0.5, 0.5, 0.5, 9, 0, 0, 0, margin, error, judged=9)
    assert str(scores).splitlines()[1].startswith(f"{words} the better baseline, with a standard")
