"""An untidy table gives the labels of its tidy bars, whichever way it comes in.

`tests/spark/test_batch.py` holds Spark to the same tables.
"""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.client.replay import replay
from streamlabel.files.bars import History
from streamlabel.service.embedded import embedded_broker
from tests.files.files import in_chunks
from tests.markets import as_frame
from tests.service.helpers import service, whole_log
from tests.untidy_tables import PRICES, untidy_table

SEEDS = range(24)


def assert_right(labels, case):
    def essence(frame):
        rows = zip(frame.symbol, pd.to_datetime(frame.start, utc=True), frame.ret, strict=True)
        return sorted(rows)

    assert len(case.expected) > 80
    assert essence(labels) == essence(case.expected)


def saved(case, folder):
    case.table.to_csv(folder / "bars.csv", index=False)
    return str(folder / "bars.csv")


def printed(capsys, *words):
    assert main(list(words)) == 0
    return pd.read_csv(io.StringIO(capsys.readouterr().out), float_precision="round_trip")


@pytest.mark.parametrize("seed", SEEDS)
def test_frames_files_and_commands(seed, tmp_path, capsys):
    case = untidy_table(seed)
    path = saved(case, tmp_path)
    assert_right(sl.label(case.table, **case.options, **case.rules), case)
    polars = sl.label(pl.from_pandas(case.table), **case.options, **case.rules)
    assert_right(polars.to_pandas(), case)
    bars = sl.read_bars(path, **case.options)
    assert_right(sl.label(bars, features=case.features, **case.rules), case)
    assert_right(printed(capsys, "label", path, *case.flags()), case)
    with History(path, chunk_rows=16, **case.options) as history:
        assert_right(in_chunks(history, sl.Config(**case.rules)), case)

    flags = case.flags()
    swept = printed(capsys, "sweep", path, *flags)
    pd.testing.assert_frame_equal(swept, sl.sweep(case.tidy, **case.rules), check_dtype=False)
    if seed % 3 == 0:
        assert main(["report", path, "-o", str(tmp_path / "page.html"), *flags]) == 0
        assert f": {len(case.expected)} labels" in capsys.readouterr().err


@pytest.mark.parametrize("seed", SEEDS)
def test_a_labeler(seed):
    case = untidy_table(seed)
    assert_right(sl.Labeler(**case.rules).update_many(case.table, **case.options), case)


@pytest.mark.parametrize("seed", SEEDS[:8])
async def test_a_replay(seed, tmp_path):
    case = untidy_table(seed)
    async with embedded_broker() as url, service(url, tmp_path, sl.Config(**case.rules)):
        with History(saved(case, tmp_path), chunk_rows=16, **case.options) as history:
            progress = await replay(history.in_time_order(), url, features=case.features)
        assert not progress.refused
        assert_right(as_frame(await whole_log(url)), case)


def minutes(count=200, start="2024-03-04 14:30"):
    close = 100 * np.exp(np.random.default_rng(0).normal(0, 0.002, count).cumsum())
    bars = pd.DataFrame({"symbol": "A", "time": pd.date_range(start, periods=count, freq="min")})
    return bars.assign(open=close, high=close + 0.1, low=close - 0.1, close=close, volume=5.0)


def doors(bars, folder, **rules):
    """Ways to label these bars."""
    path = folder / "bars.csv"
    bars.to_csv(path, index=False)

    def in_pieces():
        with History(path, chunk_rows=16) as history:
            return in_chunks(history, sl.Config(**rules))

    return [
        lambda: sl.label(bars, **rules),
        lambda: sl.label(sl.read_bars(path), **rules),
        in_pieces,
    ]


@pytest.mark.parametrize(
    ("bars", "rules", "cause"),
    [
        (minutes(start="2024-03-04 09:30"), {"session": "XNYS"}, "stamps have no zone"),
        (minutes().assign(close=lambda b: b.close.mask(b.index > 170, 0)), {}, "total loss"),
        (minutes().assign(side=1, stop=np.arange(200) % 2), {"events": "signal"}, "only 0 and 1"),
    ],
)
async def test_every_door_refuses(bars, rules, cause, tmp_path):
    for label in doors(bars, tmp_path, **rules):
        with pytest.raises(sl.InputError, match=cause):
            label()
    async with embedded_broker() as url, service(url, tmp_path, sl.Config(**rules)):
        with History(tmp_path / "bars.csv", chunk_rows=16) as history:
            for given in (bars, history.in_time_order()):
                with pytest.raises(sl.InputError, match=cause):
                    await replay(given, url)


def test_zeros_that_end_a_chunk_or_have_no_volume_are_halts(tmp_path):
    bars = minutes()
    bars.loc[10:40, PRICES] = 0
    bars.loc[199, [*PRICES, "volume"]] = 0
    for label in doors(bars, tmp_path):
        assert label().ret.tolist() == sl.label(bars[bars.close > 0]).ret.tolist()


def test_renko_bricks_may_share_their_minutes(tmp_path):
    close = 100.0 + np.random.default_rng(0).choice([-1, 1], 100).repeat(2).cumsum()
    bricks = pd.DataFrame({"time": minutes(100).time.repeat(2), "close": close})
    bricks["open"] = np.append(100, close[:-1])
    expected = sl.label(bricks.assign(seq=range(200)))
    assert len(expected) > 100
    for label in doors(bricks, tmp_path):
        assert label().ret.tolist() == expected.ret.tolist()


def test_other_text_settles_no_conflict(tmp_path):
    bars = minutes().assign(source="history")
    rival = bars[50:51].assign(source="live", open=bars.open[50] + 0.01)
    for label in doors(pd.concat([bars[:51], rival, bars[51:]]), tmp_path):
        with pytest.raises(sl.StaleBarError):
            label()


def test_a_stream_goes_by_its_first_chunk():
    bars = minutes().assign(exchange=["X", "Y"] * 100)
    labeler = sl.Labeler()
    labeler.update_many(bars[:4])
    labeler.update_many(bars[4:5])
    labeler = sl.Labeler.restore(labeler.snapshot())
    labeler.update_many(bars[5:6])
    assert len(labeler.update_many(bars[6:])) == len(sl.label(bars))

    for cut in (1, 2):
        labeler = sl.Labeler()
        labeler.update_many(bars[:cut])
        with pytest.raises(sl.InputError, match=r"second value.*'suffix'"):
            labeler.update_many(bars[cut : cut + 1])
    for column, symbols in (("exchange", {"A:X", "A:Y"}), (None, {"A"})):
        assert set(sl.Labeler().update_many(bars, fields={"suffix": column}).symbol) == symbols


def test_extremes_that_are_features_are_no_range():
    bars = minutes()[["time", "open", "close"]]
    channel = bars.assign(max=bars.close.cummax(), min=bars.close.cummin())
    assert sl.label(channel, features=["max", "min"]).ret.equals(sl.label(bars).ret)
    assert sl.sweep(channel, features=["max", "min"]).equals(sl.sweep(bars))


def test_a_flag_among_signals(tmp_path, capsys, caplog):
    bars = minutes()
    signals = pd.DataFrame({"time": bars.time[50:150:10], "side": 1, "stop": [0, 1] * 5})
    with pytest.raises(sl.SignalError, match=r"only 0 and 1.*--map stop="):
        sl.label(bars, signals=signals)
    bars.to_csv(tmp_path / "b.csv")
    signals.to_csv(tmp_path / "s.csv", index=False)
    words = ["label", str(tmp_path / "b.csv"), "--signals", str(tmp_path / "s.csv"), "--map=stop="]
    plain = signals.drop(columns="stop")
    assert printed(capsys, *words).lower.tolist() == sl.label(bars, signals=plain).lower.tolist()
    sl.label(bars, signals=pd.concat([plain.assign(model="a"), plain.assign(model="b")]))
    assert "10 have the time, side and terms of another" in caplog.text


def test_to_deny_a_column_confirms_no_action(tmp_path):
    minutes(start="2024-03-04 23:00").to_csv(tmp_path / "b.csv")
    (tmp_path / "a.csv").write_text("date,split\n2024-03-05,2\n")
    with pytest.raises(sl.BarError, match="do not show its split"):
        sl.read_bars(tmp_path / "b.csv", actions=tmp_path / "a.csv", fields={"split": None})


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[8:12])
def test_the_run_command(seed, tmp_path):
    case = untidy_table(seed)
    words = ["run", saved(case, tmp_path), "--json", "--no-page", *case.flags()]
    command = [sys.executable, "-m", "streamlabel", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert_right(pd.DataFrame(map(json.loads, done.stdout.splitlines())), case)
