"""Real workers, for the two sides that need no environment of their own."""

from functools import partial

import pytest

from benchmarks import __main__ as command
from benchmarks import agreement, cases, environments
from benchmarks.compare import Comparison
from benchmarks.environments import BenchmarkError, Environments, Peer
from benchmarks.inputs import walk
from benchmarks.tables import duration, verdict
from benchmarks.workers import Entry, Workers


def comparison(**peer_rules):
    ours, peer = Entry("ours", "update"), Entry("plain", "update", peer_rules)
    return Comparison("row", "some bars", partial(walk, 1, 300), ours, [peer], target=1000)


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    workers = Workers(Environments(folder), folder, quick=True)
    yield workers
    workers.stop()


@pytest.mark.slow
def test_a_row_has_both_times_and_its_verdict(workers):
    work, beside, theirs, ours, _, target, *_, agreed = comparison().measure(workers)
    assert (work, beside, target) == ("some bars", "plain Python", "1000x **missed**")
    assert theirs.endswith("s") and ours.endswith("s")
    assert 270 <= int(agreed.removeprefix("all ")) < 280


def test_a_worker_that_dies_is_reported_and_replaced(workers):
    workers.load(walk(1, 100))
    with pytest.raises(BenchmarkError, match="the worker of plain ended"):
        workers.prepare(Entry("plain", "no_such_job"))
    assert len(workers.answer(Entry("plain", "update"))["at"]) >= 70


def test_wide_and_long_frames_hold_the_same_bars(workers):
    workers.load(walk(3, 100))
    wide, long = (workers.answer(Entry("ours", "label", {"long": long})) for long in (False, True))
    assert agreement.check(wide, long) >= 210
    assert set(wide["at"] // 100) == {0, 1, 2}


@pytest.mark.slow
def test_a_disagreement_fails_the_run_and_gives_no_figure(monkeypatch, capsys):
    monkeypatch.setattr(cases, "targets", lambda scale: [comparison(width=2.001)])
    assert command.main(["--only", "targets"]) == 1
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("| row"))
    assert "**failed**" in row and "differs" in row
    assert "missed" not in row


def test_only_takes_groups_rows_and_patterns(capsys):
    assert command.main(["--list", "--only", "service", "start/help", "targets/update-*g"]) == 0
    assert capsys.readouterr().out.split() == ["targets/update-long", "start/help", "service"]
    with pytest.raises(SystemExit):
        command.main(["--only", "target"])
    assert "nothing is named 'target'" in capsys.readouterr().err


def test_a_missing_python_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(environments.PEERS, "later", Peer("later", (), (3, 99)))
    with pytest.raises(BenchmarkError, match=r"later needs Python 3\.99 .* --peer-python"):
        Environments(tmp_path).python("later")


def test_figures():
    times = [duration(seconds) for seconds in (1234.5, 0.0999, 0.09999, 2.5e-6, 4e-9)]
    assert times == ["1,234 s", "99.9 ms", "100 ms", "2.50 µs", "4.00 ns"]
    assert [verdict(ratio, 2) for ratio in (1.999, 2)] == ["2x **missed**", "2x met"]
