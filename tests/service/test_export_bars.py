"""Exported bars, and a name that is added later, label across nothing that the service knew of."""

import random
from collections import defaultdict

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.live.content import chart
from streamlabel.service.activity import RecentActivity
from streamlabel.service.storage.reader import StateReader
from tests.markets import as_frame, assert_identical, by_start, confirmed, untidy_case
from tests.service.helpers import FIXED, bar, expected_labels
from tests.service.offline import Offline, as_sent

PRICES = ("open", "high", "low", "close")
KEY = ["symbol", "start", "nth"]


def revised(one, rng):
    if rng.random() < 0.3:
        return one | {"volume": 7}
    factor = 1 + rng.gauss(0, 0.01)
    return one | {name: one[name] * factor for name in PRICES if name in one}


def untidy_feed(bars, rng, mishaps):
    """Messages, and the stamps of the bars of each symbol that come too late or are unfit."""
    messages = []
    holes = defaultdict(list)
    due = defaultdict(list)
    counts = defaultdict(int)
    for one in as_sent(bars):
        symbol = one["symbol"]
        counts[symbol] += 1
        count = counts[symbol]
        is_early = count < 5 or count > (bars["symbol"] == symbol).sum() - 10
        mishap = None if is_early or rng.random() > 0.06 else rng.choice(mishaps)
        if mishap == "late":
            due[symbol, count + 8].append(one)
        elif mishap == "unfit":
            messages.append(("bars", one | {"close": "n/a"}))
        else:
            messages.append(("bars", one))
        if mishap in ("late", "unfit", "close"):
            holes[symbol].append(pd.Timestamp(one["time"]))
        if mishap == "revision":
            due[symbol, count + rng.choice([0, 0, 1, 5])].append(revised(one, rng))
        if mishap == "close":
            messages.append((f"close/{symbol}", {}))
        if mishap == "clock":
            messages.append((f"clock/{symbol}", {"time": one["time"]}))
        messages += [("bars", late) for late in due.pop((symbol, count), [])]
    return messages, holes


def run(tmp_path, config, messages, rng):
    """The log's labels, the exported bars, and the labels of a twin that starts warm."""
    with Offline(tmp_path / "state.db", config) as service:
        for topic, body in messages:
            service.send(topic, body)
            if rng.random() < 0.01:
                service.restart(checkpoint=rng.random() < 0.7)
        for symbol in list(service.table.holding):
            service.send(f"close/{symbol}", {})
        logged = by_start(as_frame(service.labels))
        with StateReader(service.path) as state:
            (exported,) = state.bar_frames()
    with Offline(service.path, config, config.replace(name="twin")) as service:
        twins = by_start(as_frame([label for label in service.labels if label.name == "twin"]))
    return logged, confirmed(exported), twins


@pytest.mark.parametrize("seed", range(10))
def test_after_revisions_clocks_and_idle_spells_they_give_the_labels_of_the_log(tmp_path, seed):
    config, bars = untidy_case(seed, 70)
    config = config.replace(weights=False, min_periods=3)
    bars = bars.drop_duplicates(["symbol", "time"])
    rng = random.Random(seed)
    messages, _ = untidy_feed(bars, rng, ["revision", "revision", "clock"])
    logged, exported, twins = run(tmp_path, config, messages, rng)
    assert_identical(logged, expected_labels(exported, config))
    assert_identical(twins, logged)


@pytest.mark.parametrize("seed", range(16, 26))
def test_they_label_across_no_hole(tmp_path, seed):
    config, bars = untidy_case(seed, 70)
    # Then a mark changes no window that it does not censor.
    volatility = 1.1 if config.returns == "difference" else 0.011
    config = config.replace(weights=False, volatility=volatility, events="every_bar", session=None)
    bars = bars.drop_duplicates(["symbol", "time"]).drop(columns="seq", errors="ignore")
    rng = random.Random(seed)
    messages, holes = untidy_feed(bars, rng, ["late", "unfit", "revision", "close"])
    logged, exported, twins = run(tmp_path, config, messages, rng)
    assert_identical(twins, logged)

    for rules in (config, FIXED.replace(horizon=20, profit=9, stop=9)):
        labels = expected_labels(exported, rules)
        for symbol, stamps in holes.items():
            own = labels[labels["symbol"] == symbol]
            assert not any(((own["start"] <= hole) & (hole < own["end"])).any() for hole in stamps)
    labels = expected_labels(exported, config)
    assert_identical(logged.merge(labels[KEY], on=KEY), labels)
    # It lacks only the labels that were out before their hole showed.
    lacking = logged.merge(labels[KEY], how="left", indicator=True).query("_merge == 'left_only'")
    for label in lacking.itertuples():
        later = exported[(exported["symbol"] == label.symbol) & (exported["time"] > label.end)]
        assert any(label.start <= hole < later["time"].min() for hole in holes[label.symbol])


def export(service):
    with StateReader(service.path) as state:
        (exported,) = state.bar_frames()
    return exported


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_the_marks_survive_a_file(offline, tmp_path, suffix):
    service = offline(FIXED.replace(horizon=3))
    for one in [*map(bar, range(6)), bar(5, 100.5), *map(bar, range(7, 20)), bar(6)]:
        service.send("bars/A", one)
    path = tmp_path / f"bars.{suffix}"
    assert main(["export", "--bars", "--state", str(service.path), "-o", str(path)]) == 0
    labels = sl.label(sl.read_bars(path), FIXED.replace(horizon=3))
    assert labels["start"].dt.minute.tolist() == [0, 1, 2, *range(7, 17)]


def test_bars_that_were_taken_anew_replace_the_earlier_ones_and_their_holes(offline):
    service = offline()
    for one in [*(bar(n) for n in range(20) if n != 12), bar(12), bar(19, 100.5)]:
        service.send("bars/A", one)
    service.send("close/A", {"forget": True})
    service.send("bars/A", [bar(n, 101) for n in range(10, 25)])
    exported = export(service)
    assert exported["close"].tolist() == [100] * 10 + [101] * 15
    assert exported["after_gap"].dropna().index.tolist() == [10]
    assert len(sl.label(exported, FIXED)) == 25 - 2 - 2


def test_a_bar_that_comes_after_its_symbol_was_closed_leaves_a_hole(offline):
    service = offline()
    service.send("bars/A", [bar(n) for n in range(12) if n != 5])
    service.send("close/A", {})
    assert service.send("bars/A", bar(5))
    service.restart()
    assert sl.label(export(service), FIXED)["start"].dt.minute.tolist() == [0, 1, 2, 6, 7, 8, 9]


def test_a_misprint_that_was_put_right_is_left_out(offline):
    service = offline()
    for one in [*map(bar, range(5)), bar(5, 10), *map(bar, range(5, 10))]:
        service.send("bars/A", one)
    assert export(service)["close"].tolist() == [100] * 10
    assert_identical(by_start(as_frame(service.labels)), expected_labels(export(service), FIXED))


def test_the_report_and_the_live_chart_leave_replaced_bars_out_too(offline, tmp_path):
    service = offline()
    recent = service.journal.intake.activity.watched["A"] = RecentActivity("A", service.configs)
    for one in [bar(0, 101), *map(bar, range(5)), bar(5, 10), *map(bar, range(5, 10))]:
        service.send("bars/A", one | {"closed": True})
    assert main(["report", str(service.path), "-o", str(tmp_path / "report.html")]) == 0
    drawn = chart(recent, service.table.labelers.engines["default"])
    assert drawn["candle"]["close"] == [100] * 10


def test_features_come_back_with_the_labels(offline):
    service = offline()
    service.send("bars/A", [bar(n, features={"n": [n]}) for n in range(4)])
    assert sl.label(export(service), FIXED)["features"].tolist() == [{"n": [0]}, {"n": [1]}]


def test_a_bar_that_had_no_room_for_its_window_opens_none(offline):
    service = offline(FIXED.replace(horizon=5), max_open_windows=3)
    service.send("bars/A", [bar(n) for n in range(30)])
    expected = expected_labels(export(service), FIXED.replace(horizon=5))
    assert_identical(by_start(as_frame(service.labels)), expected)


def test_a_revision_whose_censored_windows_have_expired_is_a_hole(offline):
    service = offline(retention_mb=1e-6)
    for n in range(40):
        service.send("bars/A", [bar(n), *[bar(n, 100.5)] * (n % 10 == 5)])
        service.journal.note_published(
            {name: log.end for name, log in service.journal.logs.items()}
        )
        service.journal.checkpoint()
    assert service.journal.logs["censored"].first
    starts = sl.label(export(service), FIXED)["start"].dt.minute
    assert len(starts) > 25 and not (starts % 10 == 5).any()


def test_a_revision_that_reaches_an_idle_symbol_is_marked(offline):
    config = FIXED.replace(horizon=5, max_idle="10min")
    service = offline(config)
    service.send("bars/A", [bar(n) for n in range(5)])
    service.send("bars/B", [bar(n) for n in range(30)])
    assert "A" not in service.table.states
    service.send("bars/A", bar(3, 100.5))
    service.send("bars/A", [bar(n) for n in range(5, 30)])
    assert_identical(by_start(as_frame(service.labels)), expected_labels(export(service), config))
