"""An untidy table gives the labels of its tidy bars, whichever way it comes in.

`tests/spark/test_batch.py` holds Spark to the same tables.
"""

import io
import json
import subprocess
import sys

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
from tests.untidy_tables import untidy_table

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

    flags = case.flags(with_features=False)
    swept = printed(capsys, "sweep", path, *flags)
    pd.testing.assert_frame_equal(swept, sl.sweep(case.tidy, **case.rules), check_dtype=False)
    if seed % 3 == 0:
        assert main(["report", path, "-o", str(tmp_path / "page.html"), *flags]) == 0
        assert f": {len(case.expected)} labels" in capsys.readouterr().err


@pytest.mark.parametrize("seed", SEEDS)
def test_a_labeler(seed):
    case = untidy_table(seed, two_exchanges=False)
    assert_right(sl.Labeler(**case.rules).update_many(case.table, **case.options), case)


@pytest.mark.parametrize("seed", SEEDS[:8])
async def test_a_replay(seed, tmp_path):
    case = untidy_table(seed)
    async with embedded_broker() as url, service(url, tmp_path, sl.Config(**case.rules)):
        with History(saved(case, tmp_path), chunk_rows=16, **case.options) as history:
            progress = await replay(history.in_time_order(), url, features=case.features)
        assert not progress.refused
        assert_right(as_frame(await whole_log(url)), case)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[8:12])
def test_the_run_command(seed, tmp_path):
    case = untidy_table(seed)
    words = ["run", saved(case, tmp_path), "--json", "--no-page", *case.flags()]
    command = [sys.executable, "-m", "streamlabel", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    assert_right(pd.DataFrame(map(json.loads, done.stdout.splitlines())), case)
