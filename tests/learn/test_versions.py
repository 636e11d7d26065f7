"""One answer for each id, scores by version, comparisons, and the rules of a model."""

import asyncio
import json
import math
import pickle
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, SGDClassifier

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.client.replay import replay
from streamlabel.learn import Learner, Prediction, compare
from streamlabel.learn.catalogue import make_learner
from streamlabel.learn.prediction_store import PredictionStore, read_frames
from tests.brokers import eventually
from tests.feeds.test_command import command
from tests.learn.cases import market
from tests.learn.test_process import RULES, SYMBOLS, broker, distinct, learning, windows_in
from tests.service.helpers import plain, service, take

__all__ = ["broker"]

BARS = market(0, 400, edge=1)
INPUTS = ["change", "hint"]
LONG_AGO = "2019-01-01"


@pytest.fixture(scope="module")
def labels():
    return sl.label(BARS, features=INPUTS)


def fitted(labels, sign=1):
    return LogisticRegression().fit(labels[INPUTS], sign * labels.label)


@pytest.mark.slow
async def test_after_a_kill_and_a_new_fit_an_id_keeps_its_answer(
    labels, broker, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "research.py").write_text(
        "import pickle\ndef m(): return pickle.load(open('fit', 'rb'))"
    )
    path = tmp_path / "streamlabel-m.learner"
    words = ["learn", "research:m", "--broker", broker.url, "--symbols", ",".join(SYMBOLS)]
    words += ["--trained-until", LONG_AGO]
    async with service(broker.url, tmp_path, RULES), plain(broker.url, "predictions/#") as heard:
        (tmp_path / "fit").write_bytes(pickle.dumps(fitted(labels)))
        async with command(tmp_path, "old", *words):
            await replay(BARS[:300], broker.url, features=INPUTS)
            await eventually(lambda: distinct(heard) == 240 and Learner.load(path).scores.scored)
            shutil.copy(path, "earlier")
            await replay(BARS[:600], broker.url, features=INPUTS)
            await eventually(lambda: distinct(heard) == 540)
        # However slow the kill was, the checkpoint is now behind what has been published.
        shutil.copy("earlier", path)
        (tmp_path / "fit").write_bytes(pickle.dumps(fitted(labels, sign=-1)))
        await replay(BARS, broker.url, features=INPUTS)
        async with command(tmp_path, "new", *words) as process:
            await eventually(lambda: distinct(heard) == windows_in(BARS))
            process.send_signal(signal.SIGTERM)
            assert await asyncio.to_thread(process.wait, 60) == 0
        capsys.readouterr()
        for flags in [], ["--json"]:
            await asyncio.to_thread(main, ["status", "--broker", broker.url, *flags])
        *shown, as_json = capsys.readouterr().out.splitlines()

    fields = ["id", "symbol", "start", "prediction", "probability", "version", "made_at"]
    copies = pd.DataFrame(heard.items("predictions/"))[fields]
    said = copies.drop_duplicates().astype(dict.fromkeys(["start", "made_at"], "M8[ns, UTC]"))
    assert said.id.is_unique and len(copies) >= len(said) + 300
    assert sorted(said.version.value_counts()) == [540, 600]

    joined = said.merge(labels.astype({"symbol": str}), on=["symbol", "start"])
    joined = joined[joined.start > labels.end.min()]  # no baseline has an answer before
    hits = (joined.prediction == joined.label).groupby(joined.version)
    learner = Learner.load(path)
    scores = learner.scores_by_version
    assert {name: (own.scored, own.model) for name, own in scores.items()} == {
        name: (len(own), own.mean()) for name, own in hits
    }
    old, new = scores.values()
    assert old.model > 0.5 > new.model == learner.scores.model
    assert any(line.startswith("learner m: offline") for line in shown)
    for version, own in scores.items():
        assert any(f"{version} {own.verdict}: accuracy {own.model:.1%}" in line for line in shown)
    assert list(json.loads(as_json)["learners"][0]["versions"]) == list(scores)

    assert main(["export", "--predictions", "-o", "said.parquet"]) == 0
    stored = pd.read_parquet("said.parquet")
    pd.testing.assert_frame_equal(
        *(one[fields].sort_values("id", ignore_index=True) for one in (stored, said)),
        check_dtype=False,
    )


async def test_going_back_to_an_earlier_fit_changes_no_answer(labels, broker, tmp_path):
    path, said = tmp_path / "m.learner", []

    async def learn(count, **options):
        learner = Learner(LogisticRegression(), INPUTS, refit="2D")
        await replay(BARS[:count], broker.url, features=INPUTS)
        options |= {"symbols": SYMBOLS, "on_prediction": said.append}
        async with learning(broker.url, path, learner, **options):
            await eventually(lambda: len({one.id for one in said}) == windows_in(BARS[:count]))
        return learner

    async with service(broker.url, tmp_path, RULES):
        first = (await learn(300)).versions[0]
        earlier = path.read_bytes()
        await learn(600)
        path.write_bytes(earlier)
        learner = await learn(750, pin=first)
    fields = "id", "symbol", "start", "prediction", "probability", "version", "made_at"
    copies = pd.DataFrame([{name: getattr(one, name) for name in fields} for one in said])
    once = copies.drop_duplicates().astype({"start": "M8[ns, UTC]"})
    assert once.id.is_unique and len(copies) >= len(once) + 300
    assert set(once.version[-150:]) == {first} and once.version.nunique() > 2
    joined = once.dropna().merge(sl.label(BARS[:750]).astype({"symbol": str}))
    hits = joined.prediction == joined.label
    assert (learner.scores.scored, learner.scores.model) == (len(hits), hits.mean())
    counts = {name: own.scored for name, own in learner.scores_by_version.items()}
    assert counts == joined.version.value_counts().to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [(-1, 0, 1), (-1, 1)])
async def test_stored_predictions_compare_as_those_of_run(classes, broker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = sl.label(BARS, features=INPUTS)
    kept = labels[labels.label.isin(classes)]
    assert (labels.label == 0).any()
    runs, stored = [], []
    async with service(broker.url, tmp_path, RULES):
        await replay(BARS, broker.url, features=INPUTS)
        for name, sign, until in ("a", 1, LONG_AGO), ("b", -1, "2020-01-04"):
            said = []
            settings = {"trained_until": until, "classes": classes}
            runs.append(Learner(fitted(kept, sign), **settings).run(labels))
            learner = Learner(fitted(kept, sign), **settings)
            options = {"symbols": SYMBOLS, "on_prediction": said.append}
            async with learning(broker.url, tmp_path / f"{name}.learner", learner, **options):
                await eventually(lambda said=said: len(said) == windows_in(BARS))
                assert main(["export", "--predictions", f"{name}.predictions", "-o", "p.csv"]) == 0
            stored.append(pd.read_csv("p.csv"))
    expected = compare(*runs)
    assert expected.scored == (kept.start > "2020-01-04").sum() and expected.verdict == "skill"
    assert compare(*stored, labels) == compare(stored[0], runs[1], labels) == expected
    with pytest.raises(sl.InputError, match="hold no labels"):
        compare(*stored)


@pytest.mark.parametrize("model", ["logistic", "linear"])
def test_a_comparison_with_the_better_baseline_is_the_learners_own_margin(model):
    labels = sl.label(BARS, features=INPUTS, horizon=2, timeout="sign")
    learner = make_learner(model, features=INPUTS)
    said = learner.run(labels)
    scores = learner.scores
    found = compare(said, said.assign(prediction=said.majority).sample(frac=1, random_state=0))
    assert (found.metric, found.scored) == (scores.metric, scores.scored)
    assert (found.first, found.second) == pytest.approx((scores.model, scores.majority))
    assert found.margin == pytest.approx(scores.margin) and found.margin > 0
    # A regressor's own error also counts what its baseline lost to the best constant.
    assert found.error == pytest.approx(scores.error, rel=0.2 if model == "linear" else 1e-9)
    assert f"on {found.scored:,} labels\nskill: a margin of +" in str(found)


def test_a_comparison_needs_the_same_labels(labels):
    def run(table, **settings):
        return make_learner("logistic", features=INPUTS, **settings).run(table[:100])

    for other, cause in [
        (run(sl.label(BARS, features=INPUTS, profit=1)), "different labels"),
        (run(labels, target="outcome"), "predicts 'label', and the other 'outcome'"),
        (run(labels[200:]), "no label has a prediction of both"),
    ]:
        with pytest.raises(sl.InputError, match=cause):
            compare(run(labels), other)


def test_the_store_keeps_its_size_and_never_answers_an_expired_window_anew(tmp_path):
    path = tmp_path / "m.predictions"
    store = PredictionStore(path, "m", "outcome", None, retention_mb=1)
    for start in range(20_000):
        store.keep("default", Prediction("A", start, prediction="stop", version="old"))
        if start % 1000 == 999:
            store.commit()
    store.close()
    assert path.stat().st_size < 1.1 * 2**20
    (kept,) = read_frames([path])
    assert 10_000 < len(kept) < 20_000 and set(kept.prediction) == {"stop"}
    assert kept.id.iloc[-1] == "default:A:19999:0"
    (nothing,) = read_frames([path], "other")
    assert nothing.empty and nothing.dtypes.equals(kept.dtypes)

    store = PredictionStore(path, "m", "outcome", None, retention_mb=1)
    answers = []
    for symbol, start in ("A", 0), ("A", 19_999), ("B", 0):
        made = Prediction(symbol, start, prediction=np.str_("profit"), probability=1.0)
        store.keep("default", made)
        answers.append((made.prediction, math.isnan(made.probability), made.made_at is None))
    store.close()
    assert answers == [(None, True, True), ("stop", True, False), ("profit", False, False)]
    with pytest.raises(sl.StateError, match="predictions of 'outcome', not 'meta'"):
        PredictionStore(path, "m", "meta", None, retention_mb=1)


def test_a_file_that_holds_no_predictions_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk").write_text("junk" * 100)
    (tmp_path / "empty").touch()
    for words, cause in [
        ([], "no predictions of"),
        (["absent"], "absent"),
        (["junk"], "junk: file is not a database"),
        (["empty"], "not a learner's file of predictions"),
        (["--bars"], "takes only"),
    ]:
        assert main(["export", "--predictions", *words]) == 1
        assert cause in capsys.readouterr().err


async def test_a_learner_keeps_to_the_rules_of_its_table(broker, tmp_path):
    bars, path = BARS[:180], tmp_path / "file"
    same, other = (make_learner("logistic", features=INPUTS) for _ in range(2))
    same.run(sl.label(bars[:120], features=INPUTS, weights=True, name="research"))
    other.run(sl.label(bars[:120], features=INPUTS, horizon="3h").query("ret != 0"))
    with pytest.raises(sl.ConfigError, match=r"this table, which has profit = 1\.0, not 2\.0"):
        same.run(sl.label(bars, features=INPUTS, profit=1))
    other.save(path)
    other = Learner.load(path)
    async with service(broker.url, tmp_path, RULES):
        await replay(bars, broker.url, features=INPUTS)
        assert await take(None, same.follow(broker.url, forever=False))
        with pytest.raises(sl.ConfigError, match=r"'main', which has horizon = \d+, not '3h'"):
            await take(None, other.follow(broker.url, forever=False))
        other.forget_log()
        assert await take(None, other.follow(broker.url, forever=False))


@pytest.mark.parametrize("kind", [LogisticRegression, SGDClassifier])
def test_a_fitted_model_keeps_to_its_target(kind, labels):
    meta = kind().fit(labels[INPUTS], (labels.ret > 0).astype(int))
    with pytest.raises(sl.ConfigError, match="as for target='meta'"):
        Learner(meta)
    with pytest.raises(sl.ConfigError, match="unlike 'meta'"):
        Learner(kind().fit(labels[INPUTS], labels.label), target="meta")
    for settings in {"target": "meta"}, {"classes": (0, 1)}:
        assert Learner(meta, **settings).features == INPUTS


def test_no_message_shows_numpys_strings(labels):
    names = np.array(["mom", "hint"])
    model = LogisticRegression().fit(labels[INPUTS].set_axis(names, axis=1), labels.label)
    for mistake in [
        lambda: Learner(model).run(labels),
        lambda: Learner(model, names[::-1]),
        lambda: Learner(model, names[:1]),
        lambda: Learner(model, target=names[0]).run(labels),
        lambda: sl.label(BARS, features=names),
    ]:
        with pytest.raises((sl.ConfigError, sl.InputError), match="mom") as raised:
            mistake()
        assert "np." not in str(raised.value)
