"""`Learner.follow` through a real broker and service, against `Learner.run` on the same bars."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import aclosing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from river import linear_model, multiclass, preprocessing
from sklearn.linear_model import SGDClassifier

import streamlabel as sl
from streamlabel.client.publisher import Publisher
from streamlabel.client.replay import replay
from streamlabel.learn import Learner, reorder_buffer
from streamlabel.learn.catalogue import make_learner
from streamlabel.service.inputs import Signal
from streamlabel.service.storage.reader import StateReader
from streamlabel.wire.errors import OffsetError
from tests.brokers import PATIENCE, Mosquitto
from tests.learn.cases import FEATURES, Witness, market, share_stamps, two_intervals
from tests.service.helpers import service, take

RULES = sl.Config(weights=True)
SYMBOLS = ["S0", "S1", "S2"]


@pytest.fixture
def url(tmp_path):
    """A Mosquitto with its default limits, which drops what a slow subscriber leaves."""
    with Mosquitto(tmp_path / "broker") as broker:
        yield broker.url


def river():
    model = multiclass.OneVsRestClassifier(linear_model.LogisticRegression())
    inputs = [*FEATURES, "volatility", "side"]
    return Learner(preprocessing.StandardScaler() | model, inputs, weight="uniqueness")


def scikit():
    model = SGDClassifier(loss="log_loss", alpha=0.1, random_state=0)
    return Learner(model, FEATURES, weight="uniqueness", batch=7)


def with_features(bars):
    return bars.assign(features=bars[[*FEATURES, "row"]].to_dict("records"))


async def catch_up(learner, url, **options):
    return await take(None, learner.follow(url, forever=False, **options))


def assert_as_on_a_table(make, bars, rules, learner, predictions):
    reference = make()
    expected = reference.run(sl.label(with_features(bars), rules))
    assert reference.scores.scored > 20
    assert learner.scores == reference.scores
    said = {(p.symbol, p.start): p for p in predictions}
    for name in "prediction", "probability", "majority", "last_label":
        live = [getattr(said[row.symbol, row.start.value], name) for row in expected.itertuples()]
        # A matrix product's last bit may depend on how many rows it has.
        tolerance = 1e-12 if make is scikit else 0
        np.testing.assert_allclose(np.array(live, float), expected[name], rtol=tolerance)


@pytest.mark.parametrize("make", [river, scikit])
@pytest.mark.parametrize("events", ["every_bar", "cusum", "signal"])
async def test_a_replay_gives_the_predictions_and_scores_of_a_table(make, events, url, tmp_path):
    bars, rules = market(0, 250, missing=0.2), RULES.replace(events=events)
    if events == "signal":
        bars["side"] = np.sign(bars.hint.round())
    async with service(url, tmp_path, rules):
        await replay(with_features(bars), url)
        learner = make()
        predictions = await catch_up(learner, url)
    assert_as_on_a_table(make, bars, rules, learner, predictions)


@pytest.mark.parametrize("events", ["every_bar", "cusum"])
@pytest.mark.slow
async def test_symbols_far_out_of_step_are_put_back_in_order(events, url, tmp_path):
    bars, rules, learner = market(1, 300), RULES.replace(events=events), river()
    labeler = sl.Labeler(rules)
    count = len(labeler.update_many(bars)) + labeler.open_count
    async with service(url, tmp_path, rules):
        following = asyncio.create_task(
            take(count, learner.follow(url, symbols=SYMBOLS, patience=float("inf")))
        )
        pieces = np.random.default_rng(0).permutation(np.repeat(SYMBOLS, 4))
        sent = dict.fromkeys(SYMBOLS, 0)
        for symbol in pieces:
            own = with_features(bars[bars.symbol == symbol])
            await replay(own.iloc[sent[symbol] : sent[symbol] + 75], url)
            sent[symbol] += 75
        predictions = await following + await catch_up(learner, url)
    assert_as_on_a_table(river, bars, rules, learner, predictions)


async def test_a_replay_holds_back_the_labels_of_longer_bars_as_a_table_does(url, tmp_path):
    bars, rules = two_intervals(0, days=20), RULES.replace(volatility=0.02, horizon=3)
    async with service(url, tmp_path, rules):
        for _, own in bars.groupby("symbol"):
            await replay(with_features(own), url)
        learner = river()
        predictions = await catch_up(learner, url)
    assert_as_on_a_table(river, bars, rules, learner, predictions)


async def test_a_regressors_margin_and_error_survive_a_restart(url, tmp_path):
    def regressor():
        return make_learner("linear", features=FEATURES)

    bars, path = market(15, 330, edge=1), tmp_path / "learner"
    async with service(url, tmp_path, RULES):
        await replay(with_features(bars), url)
        await take(600, regressor().follow(url, forever=False, checkpoint=path))
        live = Learner.load(path)
        assert 0 < live.scores.judged < 600
        await catch_up(live, url)
    table = regressor()
    table.run(sl.label(with_features(bars), RULES))
    assert live.scores == table.scores and table.scores.error > 0
    assert live.rolling == table.rolling and table.rolling.error > 0


async def test_an_exported_log_is_a_table_like_any_other(url, tmp_path):
    bars, live, table = with_features(market(14, 80)), river(), river()
    async with service(url, tmp_path, RULES):
        await replay(bars, url)
        await catch_up(live, url)
    with StateReader(tmp_path / "state.db") as state:
        table.run(pd.concat(state.frames()))
    assert table.scores == live.scores and table.scores.scored > 100


async def test_two_instances_feed_one_learner(url, tmp_path):
    bars, learner = market(2, 150), river()
    first = service(url, tmp_path, RULES, instance="a", symbols=["S0"])
    second = service(url, tmp_path, RULES, instance="b", symbols=["S1", "S2"])
    async with first, second:
        await replay(with_features(bars), url)
        predictions = await catch_up(learner, url)
    assert len(learner.offsets) == 2
    assert_as_on_a_table(river, bars, RULES, learner, predictions)


async def test_bars_that_share_a_stamp(url, tmp_path):
    bars = with_features(share_stamps(market(3, 200), 3))
    rules, live, table = sl.Config(profit=1, stop=1), Witness(), Witness()
    async with service(url, tmp_path, rules):
        await replay(bars, url)
        await catch_up(Learner(live, ["row"]), url)
    Learner(table, ["row"]).run(sl.label(bars, rules))
    rows = [row for row in table.known if row < 550]
    assert [live.knew(row) for row in rows] == [table.knew(row) for row in rows]


@pytest.mark.slow
async def test_a_signal_is_answered_before_the_next_bar(url, tmp_path):
    bars = market(4, 30, symbols=1)
    learner = Learner(linear_model.LogisticRegression(), target="meta")
    rules = sl.Config(events="signal", volatility=0.01, horizon=2)
    predictions = learner.follow(url, symbols="S0", patience=float("inf"))
    async with service(url, tmp_path, rules), Publisher(url) as out, aclosing(predictions):
        for bar in bars.itertuples():
            await replay(bars.loc[[bar.Index]], url)
            features = {"hint": bar.hint}
            await out.signal(Signal(symbol="S0", time=bar.time.value, side=-1, features=features))
            said = await asyncio.wait_for(anext(predictions), PATIENCE)
            assert (said.start, said.side, said.entry) == (bar.time.value, -1, bar.close)
            assert sl.position_size(1000, said) == pytest.approx(-1000 / bar.close)
    assert learner.scores.scored > 20


async def test_a_halted_symbol_delays_the_rest_and_is_not_scored_on_their_future(
    url, tmp_path, caplog
):
    bars, model = with_features(market(5, 100)), Witness()
    halted = (bars.symbol == "S0") & (bars.row >= 150)
    learner = Learner(model, ["row"])
    async with service(url, tmp_path, RULES):
        await replay(bars[~halted], url)
        await take(3 * 80 - 50, learner.follow(url, patience=0.5))
        await replay(bars[halted], url)
        predictions = await catch_up(learner, url)
    labels = sl.label(bars, RULES, features=["row"]).set_index("row")
    assert sorted(model.learned) == sorted(labels.index)
    late = {p.start for p in predictions if p.late}
    learned_until = labels.end[(labels.symbol != "S0") & (labels.end < bars.time.max())].max()
    assert late == {time.value for time in bars.time[halted] if time <= learned_until}
    assert all(p.prediction is None for p in predictions if p.late)
    for window in labels.itertuples():
        is_late = window.symbol == "S0" and window.start.value in late
        assert is_late or (labels.end[list(model.knew(window.Index))] < window.start).all()
    assert (
        learner.scores.late
        == ((labels.symbol == "S0") & labels.start.map(lambda t: t.value in late)).sum()
    )
    assert caplog.text.count("are not scored") == 1


async def test_a_closed_symbol_is_not_waited_for_and_leaves_nothing_pending(url, tmp_path):
    bars, learner = with_features(market(6, 100, symbols=2)), river()
    async with service(url, tmp_path, RULES), Publisher(url) as out:
        await replay(bars.iloc[:100], url)
        await out.close_symbol("S0")
        await out.flush()
        await replay(bars.iloc[100:].query("symbol == 'S1'"), url)
        follow = learner.follow(url, symbols=SYMBOLS[:2], patience=float("inf"))
        predictions = await take(30 + 80, follow)
    assert predictions[-1].start == bars.time.max().value
    assert {symbol for symbol, *_ in learner.follower._pending} == {"S1"}


async def test_what_is_on_hold_is_bounded(url, tmp_path, monkeypatch):
    monkeypatch.setattr(reorder_buffer, "MAX_HELD", 100)
    learner = river()
    async with service(url, tmp_path, RULES):
        await replay(with_features(market(7, 200, symbols=1)), url)
        follow = learner.follow(url, symbols=["S0", "silent"], patience=float("inf"))
        assert len(await take(120, follow)) == 120


async def test_stopping_anywhere_loses_no_prediction(url, tmp_path):
    bars, path = market(8, 120), tmp_path / "learner"
    learner, predictions = river(), []
    async with service(url, tmp_path, RULES):
        await replay(with_features(bars), url)
        for count in 1, 2, 50, 101, 77:
            predictions += await take(count, learner.follow(url, checkpoint=path, symbols=SYMBOLS))
            learner = Learner.load(path)
        predictions += await catch_up(learner, url, checkpoint=path)
    assert len(predictions) == 300 + 5  # the one in hand at each stop comes again
    assert_as_on_a_table(river, bars, RULES, Learner.load(path), predictions)


SLOW_LEARNER = """
import asyncio, math, os, signal, sys, time
import msgspec
from streamlabel.learn import Learner, live

async def main(url, path):
    live.SAVE_INTERVAL, left = 0.05, 700
    learner, symbols = Learner.load(path), ["S0", "S1", "S2"]
    async for said in learner.follow(url, checkpoint=path, patience=math.inf, symbols=symbols):
        print(msgspec.json.encode(said).decode(), flush=True)
        time.sleep(0.001)
        if not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.slow
async def test_a_slow_learner_that_is_killed_drops_nothing(url, tmp_path):
    bars, path = with_features(market(9, 1000)), tmp_path / "learner"
    river().save(path)
    command = [sys.executable, "-c", SLOW_LEARNER, url, path]
    predictions, offsets = [], []
    async with service(url, tmp_path, RULES):
        for part in bars.iloc[:1500], bars.iloc[1500:]:
            done, _ = await asyncio.gather(
                asyncio.to_thread(
                    subprocess.run, command, stdout=subprocess.PIPE, timeout=PATIENCE
                ),
                replay(part, url),
            )
            assert done.returncode == -signal.SIGKILL
            predictions += [SimpleNamespace(**json.loads(s)) for s in done.stdout.splitlines()]
            offsets.append(sum(Learner.load(path).offsets.values()))
        learner = Learner.load(path)
        predictions += await catch_up(learner, url)
    assert 0 < offsets[0] < offsets[1] < sum(learner.offsets.values())
    assert_as_on_a_table(river, bars, RULES, learner, predictions)


class Fragile(Witness):
    fails = False

    def learn_one(self, x, y):
        super().learn_one(x, y)
        if Fragile.fails and len(self.learned) == 100:
            raise ZeroDivisionError


async def test_a_model_that_fails_half_way_is_not_saved(url, tmp_path, monkeypatch):
    bars, path = with_features(market(10, 100)), tmp_path / "learner"
    learner = Learner(Fragile(), ["row"])
    async with service(url, tmp_path, RULES):
        await replay(bars, url)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Fragile, "fails", True)
            await catch_up(learner, url, checkpoint=path)
        with pytest.raises(sl.StateError, match="middle of a step"):
            learner.save(path)
        learner = Learner.load(path)
        await catch_up(learner, url)
    assert sorted(learner.model.learned) == sorted(sl.label(bars, features=["row"]).row)


async def test_from_history_to_live(url, tmp_path):
    bars, model = with_features(market(11, 120)), Witness()
    learner = Learner(model, ["row"])
    async with service(url, tmp_path, RULES):
        await replay(bars.iloc[:180], url)
        learner.run(sl.label(bars.iloc[:180]))
        await replay(bars.iloc[180:], url)
        await catch_up(learner, url)
    assert sorted(model.learned) == sorted(sl.label(bars, features=["row"]).row)


async def test_a_new_state_file_is_an_error_until_the_log_is_forgotten(url, tmp_path):
    bars, learner = with_features(market(12, 120)), river()
    for folder, part in ("old", bars.iloc[:180]), ("new", bars.iloc[180:]):
        (tmp_path / folder).mkdir()
        async with service(url, tmp_path / folder, RULES):
            await replay(part, url)
            if folder == "new":
                with pytest.raises(OffsetError, match="forget_log"):
                    await catch_up(learner, url)
                learner.forget_log()
            assert len(await catch_up(learner, url)) == 3 * 40


async def test_mistakes_are_named(url, tmp_path, caplog):
    async with service(url, tmp_path, sl.Config(), sl.Config(name="wide", profit=4, weights=True)):
        bars = market(13, 80)
        await replay(bars.iloc[:90], url)
        assert await catch_up(river(), url) == []
        assert "bars that have features" in caplog.text
        await replay(with_features(bars.iloc[90:]), url)
        unweighted = Learner(linear_model.SoftmaxRegression())
        assert len(await catch_up(unweighted, url)) == 150
        assert "the rules 'default', and not from 'wide'; a new learner's --name" in caplog.text
        with pytest.raises(
            sl.ConfigError, match=r"has learned from the rules 'default'.*checkpoint"
        ):
            await catch_up(unweighted, url, name="wide")
        with pytest.raises(sl.InputError, match="weights = true"):
            await catch_up(river(), url, name="default")
        learner = river()
        assert len(await catch_up(learner, url, name="wide")) == 150
        assert learner.scores.skipped > 10  # the windows that opened before features came
        for options in {"start": 5}, {"patience": -1}, {"patience": float("inf")}:
            with pytest.raises(sl.ConfigError, match=next(iter(options))):
                await catch_up(river(), url, **options)


async def test_checkpoints_are_guarded(url, tmp_path, monkeypatch):
    path = tmp_path / "learner"
    river().save(path)
    saved = path.read_bytes()
    with pytest.raises(sl.StateError, match="holds another learner"):
        await catch_up(river(), url, checkpoint=path)
    unpicklable = Learner((lambda x: x) | linear_model.SoftmaxRegression())
    with pytest.raises(sl.StateError, match="pickle refuses"):
        unpicklable.save(path)
    assert path.read_bytes() == saved
    Learner(Fragile(), ["row"]).save(path)
    monkeypatch.delitem(globals(), "Fragile")
    for content, message in [
        (path.read_bytes(), "code is not here"),
        (saved[:-9], "damaged"),
        (saved[:4] + b"\x09" + saved[5:], "newer release"),
        (b"", "not a streamlabel learner's checkpoint"),
    ]:
        path.write_bytes(content)
        with pytest.raises(sl.StateError, match=message):
            Learner.load(path)


async def test_an_absent_feature_stops_a_learner_at_its_start(url, tmp_path):
    learner = river()
    async with service(url, tmp_path, RULES):
        await replay(market(0, 30), url, features=["change", "hint"])
        for _ in range(2):
            with pytest.raises(sl.InputError, match=r"lacks the features \['momentum'\]"):
                await catch_up(learner, url, checkpoint=tmp_path / "learner")
            learner = Learner.load(tmp_path / "learner")


async def test_a_prediction_for_the_next_open_is_sized_from_a_price(url, tmp_path):
    bars = market(0, 30, symbols=1)
    bars = with_features(bars.assign(open=bars.close))
    rules = RULES.replace(entry="next_open", stop=1.5)
    async with service(url, tmp_path, rules):
        await replay(bars, url)
        said = (await catch_up(river(), url))[0]
    with pytest.raises(sl.InputError, match=r"no entry price yet.*next_open"):
        sl.position_size(1000, said)
    label = next(sl.label(bars, rules).sort_values("start").itertuples())
    stop = label.entry * (1 - said.side * rules.stop * said.volatility)
    assert sl.position_size(1000, label.entry, stop) == pytest.approx(sl.position_size(1000, label))
