"""Files of signals and of actions."""

import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest

import streamlabel as sl
from streamlabel.cli.main import main

DIRTY = Path(__file__).parent / "dirty"
EAST = str(DIRTY / "east_daily.csv")
SPLIT_BARS = DIRTY / "two_equal_splits_bars.csv"


def saved(folder, text, name="side.csv"):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,side,side\n2024-02-01,1,-1", r"hold the side \('side', 'side'\)"),
        ("time,Side,side\n2024-02-01,1,-1", "hold the side"),
        ("time,side,stop,stop\n2024-02-01,1,1,2", "hold the stop"),
        ("time,side,p,p\n2024-02-01,1,1,2", "named 'p'"),
        ("time,side,time\n2024-02-01,1,2024-02-02", "second time column"),
        ("time,side\n2024-02-01,1\n,buy", "line 3: it has a side but no time"),
        ("time,side\n2024-02-01,1\n2024-02-30,1", "line 3: '2024-02-30'"),
        ("time,side\n2024-02-01,1\n2024-02-02,up", "line 3: 'up' in column 'side'"),
        ("time,side,stop\n2024-02-01,1,2%", "line 2: '2%'.*percentage"),
        ("time,side,p\n2024-02-01,1,0.5\n2024-02-02,1,#REF!", "line 3: '#REF!'"),
        ("time,side,p\n2024-02-01,1,0\ntime,p,side\n2024-02-02,0,1", "line 3.*other columns"),
        ('[{"time": "2024-02-01", "side": [1]}]', "'side' holds lists"),
        ("2024-02-01,1", "no header"),
    ],
)
def test_doubtful_signals_are_refused(tmp_path, text, cause):
    with pytest.raises(sl.InputError, match=rf"side\.csv.*{cause}"):
        sl.read_signals(saved(tmp_path, text))


@pytest.mark.parametrize("field", ["side", "symbol", "horizon", "stop"])
@pytest.mark.parametrize("cell", [[1], {"a": 1}])
def test_a_signals_term_is_one_value(tmp_path, field, cell):
    signals = pa.table({"time": [pd.Timestamp(2024, 2, 1)], "side": [1], field: [cell]})
    pyarrow.feather.write_feather(signals, tmp_path / "s.feather")
    with pytest.raises(sl.InputError, match=f"'{field}' holds lists"):
        sl.read_signals(tmp_path / "s.feather")
    for table in (signals, signals.to_pandas()):
        with pytest.raises(sl.SignalError, match=f"'{field}' holds lists"):
            sl.label(sl.read_bars(DIRTY / "signals_bars.csv"), signals=table)


def test_a_spreadsheets_error_is_named_and_its_totals_are_skipped(tmp_path):
    with pytest.raises(sl.InputError, match=r"error_cell\.csv, line 2: '#DIV/0!'.*'stop_price'"):
        sl.read_signals(DIRTY / "signals_error_cell.csv")
    path = DIRTY / "signals_total_row.csv"
    known = pd.read_csv(path, nrows=7, parse_dates=["time"])
    noted = saved(tmp_path, f"My signals\n\n{path.read_text()}\nSource:,a model,by me\n")
    for file in (path, noted):
        assert sl.read_signals(file).values.tolist() == known.values.tolist()


@pytest.mark.parametrize("command", ["label", "check", "sweep", "report"])
def test_signals_with_no_zone_beside_bars_with_one(tmp_path, capsys, command):
    words = [command, EAST, "--signals", str(DIRTY / "east_signals.csv")]
    words += ["-o", str(tmp_path / "out.html")] if command == "report" else []
    assert main(words) == 1
    assert "their times have no zone, but the bars' are in +08:00" in capsys.readouterr().err
    if command in ("label", "check"):
        assert main([*words, "--signals-timezone", "Asia/Shanghai"]) == 0
    if command == "label":
        (start,) = pd.read_csv(io.StringIO(capsys.readouterr().out)).start
        assert pd.Timestamp(start) == pd.Timestamp("2024-04-08", tz="Asia/Shanghai")


@pytest.mark.parametrize(
    ("bars", "signals", "cause"),
    [
        ("", "", None),
        ("Z", "+08:00", None),
        ("", "Z", None),
        ("Z", "", "no zone, but the bars' are in UTC"),
        ("-05:00", "", "no zone, but the bars' are in .*-05:00"),
        ("", "+08:00", r"in UTC\+08:00, but the bars' have no zone"),
    ],
)
def test_files_and_frames_hold_signals_to_the_same_zones(tmp_path, capsys, bars, signals, cause):
    rows = "".join(f"2024-03-{day:02} 00:00{bars},{100 + day}\n" for day in range(1, 9))
    files = saved(tmp_path, f"time,close\n{rows}", "A.csv")
    bets = saved(tmp_path, f"time,side\n2024-03-03 00:00{signals},1\n")
    assert main(["label", str(files), "--signals", str(bets), "--volatility", "0.01"]) == bool(
        cause
    )
    for read_bars in (sl.read_bars, pd.read_csv):
        for read_signals in (sl.read_signals, pd.read_csv):
            given = {"bars": read_bars(files), "signals": read_signals(bets), "volatility": 0.01}
            if cause:
                with pytest.raises(sl.SignalError, match=cause):
                    sl.label(**given)
            else:
                assert sl.label(**given).entry.tolist() == [103]


def test_two_equal_splits_on_one_day_both_count(tmp_path):
    path = DIRTY / "two_equal_splits_actions.csv"
    repeated = saved(tmp_path, path.read_text() + path.read_text().splitlines()[-1])
    for actions in (path, repeated, [path, repeated]):
        bars = sl.read_bars(SPLIT_BARS, actions=actions)
        assert bars.split[bars.split > 1].tolist() == [4]
        assert sl.label(bars).ret.min() == pytest.approx(-0.025, abs=0.001)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((f"date,split\n2024-04-15,{c}", "line 2.*makes no split") for c in ("1:0", "0:1")),
        *(
            (f"date,split_to,split_from\n2024-04-15,{cells}", "line 2.*makes no split")
            for cells in ("4,0", "0,4", "4,", ",4")
        ),
        ("date,split\n2024-04-15,4:-1", "line 2.*below 0"),
        ("date,split\n2024-04-15,four", "line 2: 'four'"),
        ("date,split\n2024-04-15,4\n,2:1", "line 3: it has an action but no time"),
        ("date,split,split\n2024-04-15,4,2", "several columns are named 'split'"),
        ("symbol,date,split\n,2024-04-15,4", "line 2.*is no symbol"),
    ],
)
def test_doubtful_actions_are_refused(tmp_path, text, cause):
    with pytest.raises(sl.InputError, match=cause):
        sl.read_bars(SPLIT_BARS, actions=saved(tmp_path, text))


def test_actions_may_have_titles_and_totals(tmp_path):
    text = "Actions\n\nEx Date;Ratio;Dividend\n15.04.2024;4:1;\n16.04.2024;;0,5\nTotal;;0,5\n"
    bars = sl.read_bars(SPLIT_BARS, actions=saved(tmp_path, text))
    assert (bars.split.max(), bars.dividend.sum()) == (4, 0.5)


def test_a_zone_that_bars_were_given_after_reading_counts():
    bars = sl.read_bars(DIRTY / "signals_bars.csv")
    bars["time"] = bars.time.dt.tz_localize(None).dt.tz_localize("America/New_York")
    signals = sl.read_signals(DIRTY / "signals_total_row.csv")
    with pytest.raises(sl.SignalError, match="the bars' are in America/New_York"):
        sl.label(bars, signals=signals)
    signals["time"] = signals.time.dt.tz_localize("America/New_York")
    assert list(sl.label(bars, signals=signals, unresolved=True).start) == list(signals.time)
