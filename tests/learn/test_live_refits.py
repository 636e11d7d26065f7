"""A learner that refits, through a real broker and service, against `run` on the same bars."""

import asyncio
import threading

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import asdict
from sklearn.naive_bayes import GaussianNB

import streamlabel as sl
from streamlabel.client.replay import replay
from streamlabel.learn import Learner, training_set
from tests.brokers import PATIENCE, Mosquitto, eventually
from tests.feeds.test_command import command
from tests.learn.cases import FEATURES, market, share_stamps
from tests.learn.test_process import SYMBOLS, distinct, learning, windows_in
from tests.learn.test_refits import Fragile, boosted
from tests.service.helpers import plain, service, take

RULES = sl.Config(weights=True)


@pytest.fixture
def url(tmp_path):
    with Mosquitto(tmp_path / "broker") as broker:
        yield broker.url


def refitting():
    model = boosted().set_params(subsample=0.5, subsample_freq=1)  # so the rows' order matters
    return Learner(model, [*FEATURES, "symbol"], weight="uniqueness", refit="2D", lookback=300)


def assert_as_on_a_table(predictions, expected):
    """`predictions` are dicts, whose every copy must be the same."""
    names = ["prediction", "probability", "version"]
    live = pd.DataFrame(predictions)[["symbol", "start", *names]].drop_duplicates()
    live = live.assign(start=pd.to_datetime(live.start, utc=True).dt.as_unit("ns"))
    live = live.set_index(["symbol", "start"])
    live = live.loc[list(zip(expected.symbol, expected.start, strict=True))]
    assert expected.version.nunique() > 2
    for name in names[:2]:
        np.testing.assert_array_equal(live[name].to_numpy(float), expected[name])
    assert live.version.fillna("").tolist() == expected.version.astype(object).fillna("").tolist()


async def test_symbols_out_of_step_and_restarts_give_the_tables_answers(url, tmp_path, monkeypatch):
    monkeypatch.setattr(training_set, "BLOCK", 64)
    bars, path, said = market(0, 300, missing=0.2, edge=1), tmp_path / "learner", []
    async with service(url, tmp_path, RULES):
        for symbol in SYMBOLS[::-1]:
            await replay(bars[bars.symbol == symbol], url, features=FEATURES)
        learner = refitting()
        for count in 30, 250, 1, None:
            said += await take(count, learner.follow(url, forever=False, checkpoint=path))
            learner = Learner.load(path)
    table = refitting()
    assert_as_on_a_table(map(asdict, said), table.run(sl.label(bars, RULES, features=FEATURES)))
    assert learner.scores.model == table.scores.model
    assert learner.versions == table.versions


async def test_bars_that_share_stamps_are_scored_as_on_a_table(url, tmp_path):
    bars = share_stamps(market(4, 250), 4)
    live, table = (Learner(GaussianNB(), refit="2D") for _ in range(2))
    async with service(url, tmp_path, RULES):
        await replay(bars, url, features=FEATURES)
        await take(None, live.follow(url, forever=False))
    table.run(sl.label(bars, features=FEATURES))
    assert table.scores.scored > 400
    assert asdict(live.scores) == pytest.approx(asdict(table.scores), nan_ok=True)
    assert live.features == table.features


async def test_a_learner_that_was_run_on_history_goes_on_live(url, tmp_path):
    bars, cut = market(1, 400, edge=1), pd.Timestamp("2020-01-08 05:00Z")
    research = refitting()
    research.run(sl.label(bars[bars.time <= cut], RULES, features=FEATURES))
    research.save(tmp_path / "learner")
    async with service(url, tmp_path, RULES):
        await replay(bars, url, features=FEATURES)
        said = await take(None, Learner.load(tmp_path / "learner").follow(url, forever=False))
    expected = refitting().run(sl.label(bars, RULES, features=FEATURES))
    assert_as_on_a_table(map(asdict, said), expected[expected.start > cut])


class Gated(GaussianNB):
    began, may_end, calls = threading.Event(), threading.Event(), []

    def fit(self, x, y):
        self.began.set()
        assert self.may_end.wait(PATIENCE)
        return super().fit(x, y)

    def predict(self, x):
        self.calls.append(len(x))
        return super().predict(x)


async def test_the_service_goes_on_during_a_fit_and_a_stop_does_not_wait_for_it(url, tmp_path):
    bars, path, said = market(2, 400), tmp_path / "learner", []

    async def follow(learner):
        async for made in learner.follow(url, forever=False, checkpoint=path):
            said.append(asdict(made))

    async with service(url, tmp_path, RULES):
        await replay(bars[:600], url, features=FEATURES)
        following = asyncio.create_task(follow(Learner(Gated(), refit="4D")))
        await eventually(Gated.began.is_set)
        assert (await replay(bars[600:], url, features=FEATURES)).counted == 600
        following.cancel()
        await asyncio.wait([following])
        assert said and Learner.load(path).versions == []
        Gated.may_end.set()
        await follow(Learner.load(path))
    assert len(Gated.calls) < len(said) / 10  # the backlog went in batches
    expected = Learner(GaussianNB(), refit="4D").run(sl.label(bars, features=FEATURES))
    assert_as_on_a_table(said, expected)


async def test_a_failed_fit_is_a_problem_until_a_restart_mends_it(url, tmp_path, monkeypatch):
    bars, path, said = market(3, 180), tmp_path / "learner", []
    monkeypatch.setattr(Fragile, "failing", range(350, 10**6))

    def process():
        learner = Learner(Fragile(), refit="2D")
        return learning(url, path, learner, symbols=SYMBOLS, on_prediction=said.append)

    async with service(url, tmp_path, RULES):
        async with process() as first:
            await replay(bars[:-15], url, features=FEATURES)
            await eventually(lambda: len(said) == windows_in(bars[:-15]))
            assert "the fit of 2020-01-07T00:00:00Z failed: MemoryError" in first.status().problem
            await eventually(lambda: first.announcer.problem == first.status().problem)
            assert said[-1].version == "2020-01-05T00:00:00Z" and said[-1].prediction is not None
        monkeypatch.undo()
        async with process() as second:
            await replay(bars, url, features=FEATURES)
            await eventually(lambda: len({one.id for one in said}) == windows_in(bars))
            assert second.status().problem is None
    table = Learner(Fragile(), refit="2D")
    table.run(sl.label(bars, features=FEATURES))
    assert said[-1].version == table.versions[-1] == "2020-01-07T00:00:00Z"
    np.testing.assert_array_equal(second.learner.model.theta_, table.model.theta_)


@pytest.mark.slow
async def test_kills_change_nothing_and_one_flag_goes_back_to_an_earlier_fit(url, tmp_path):
    bars = market(5, 600, edge=1)
    words = ["learn", "tests.learn.test_refits:boosted", "--broker", url, "--refit", "3D"]
    words += ["--lookback", "10D", "--checkpoint", tmp_path / "learner"]
    words += ["--symbols", ",".join(SYMBOLS)]
    topics = "predictions/#", "learners/#"
    table = Learner(boosted(), refit="3D", lookback="10D")
    expected = table.run(sl.label(bars[:1500], features=FEATURES))
    async with service(url, tmp_path, RULES), plain(url, *topics) as heard:
        for stop, more in (700, []), (1500, []), (1800, ["--pin", table.versions[1]]):
            async with command(tmp_path, "learn", *words, *more):
                await replay(bars[: stop - 210], url, features=FEATURES)
                await eventually((tmp_path / "learner.fits").exists)
                await replay(bars[:stop], url, features=FEATURES)
                await eventually(lambda stop=stop: distinct(heard) >= stop - 62)
            await eventually(lambda: not heard.on("learners/")[-1]["online"])
    said = heard.items("predictions/")
    assert_as_on_a_table(said, expected)
    later = [one for one in said if pd.Timestamp(one["start"]) >= bars.time[1500]]
    assert {one["version"] for one in later} == {table.versions[1]}
