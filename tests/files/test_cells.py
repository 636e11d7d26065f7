"""Dates, numbers and rows as people save them."""

from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.files.formats import delimited
from streamlabel.tables.clock import read_times
from tests.files.files import assert_same, random_bars, read, stamps


def closes_at(*times):
    return "Date;Close\n" + "".join(f"{time};{n + 1}\n" for n, time in enumerate(times))


def frame_stamps(texts, dtype=None):
    counts, clock = read_times(pd.Series(texts, dtype=dtype))
    return list(clock.to_nanoseconds(counts))


def priced(*closes):
    return "Date;Close\n" + "".join(f"2024-01-{n + 1:02};{c}\n" for n, c in enumerate(closes))


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d %H:%M:%S", "%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"),
        *("%d.%m.%y %H:%M:%S", "%d-%b-%Y %H:%M", "%B %d, %Y %I:%M:%S %p", "%Y%m%d%H%M"),
        *("%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%d %H:%M:%S UTC"),
    ],
)
def test_date_forms(tmp_path, form):
    random = np.random.default_rng(0)
    times = pd.Timestamp("1995-01-01", tz="UTC") + pd.to_timedelta(
        np.sort(random.choice(25 * 365 * 1440, 300, replace=False)), "min"
    )
    assert list(read(tmp_path, closes_at(*times.strftime(form))).time) == list(times)
    assert frame_stamps(times.strftime(form)) == list(times.as_unit("ns").asi8)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["1709649000.123456789"], ["2024-03-05T14:30:00.123456789"]),
        (["1709649000", "1709649060000"], ["2024-03-05T14:30:00", "2024-03-05T14:31:00"]),
        (["-86400000", "1709649000000"], ["1969-12-31T00:00:00", "2024-03-05T14:30:00"]),
        (["1.709649000000000000e+12"], ["2024-03-05T14:30:00"]),
        (["1,709,649,000"], ["2024-03-05T14:30:00"]),
        (["45356", "45356.6041666667"], ["2024-03-05T00:00:00", "2024-03-05T14:30:00"]),
        (["3/15/2024", "3/15/2024 1:00"], ["2024-03-15T00:00:00", "2024-03-15T01:00:00"]),
        (["20240305 143000123"], ["2024-03-05T14:30:00.123000"]),
        (
            ["2024-03-08 09:30:00-05:00", "2024-03-11 09:30:00-04:00"],
            ["2024-03-08T14:30:00", "2024-03-11T13:30:00"],
        ),
        (
            ["2024-03-08 09:30 EST", "2024-03-11 09:30 EDT"],
            ["2024-03-08T14:30:00", "2024-03-11T13:30:00"],
        ),
    ],
)
def test_stamps(tmp_path, written, meant):
    assert stamps(read(tmp_path, closes_at(*written))) == meant
    for dtype in (object, "string", "category"):
        assert frame_stamps(written, dtype) == [pd.Timestamp(time).value for time in meant]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["01/02/2024", "01/03/2024"], "day and month cannot be told apart.*--dayfirst"),
        (["13/01/2024", "01/14/2024"], "line 3.*'01/14/2024'.*day first"),
        (["2024-02-28", "2024-02-30"], "line 3.*'2024-02-30'"),
        (["2024-02-28", "29/02/2024"], "line 3.*like '2024-02-28'"),
        (["2024-02-28 10:00+01:00", "2024-02-28 11:00"], "line 3"),
        (["2024-02-28", ""], "line 3.*price but no time"),
        (["24/01/29", "24/01/30", "24/01/31"], "--date-format"),
        (["0", "1", "2"], "neither a date nor a plausible epoch"),
        (["1.70965E+12", "1.70966E+12"], "spreadsheet has rounded"),
        (["9999-01-01"], "line 2"),
    ],
)
def test_doubtful_stamps_are_refused(tmp_path, written, cause):
    with pytest.raises(sl.InputError, match=cause):
        read(tmp_path, closes_at(*written))
    if written[-1] not in ("", "9999-01-01"):  # a frame may lack a time, and reach further
        with pytest.raises(sl.InputError, match=r"pandas\.to_datetime"):
            frame_stamps(written)


@pytest.mark.parametrize("form", ["%y%m%d", "%y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%d%m%y"])
@pytest.mark.parametrize("every", ["D", "MS", "min"])
@pytest.mark.parametrize("start", ["1998-12-01", "2009-01-01", "2024-01-25"])
def test_a_year_of_two_digits_is_read_right_or_refused(tmp_path, form, every, start):
    times = pd.date_range(start, periods={"min": 4000, "MS": 20}.get(every, 400), freq=every)
    if every == "min" and "/" not in form:
        times = times.normalize().unique()
    text = closes_at(*times.strftime(form + " %H:%M" * ("/" in form)))
    try:
        assert list(read(tmp_path, text).time) == list(times.tz_localize("UTC"))
    except sl.InputError as error:
        assert "--date-format" in str(error) or "--dayfirst" in str(error)
        assert every != "D" or form in ("%y/%m/%d", "%d%m%y")


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("zone", "day", "first"),
    [("America/Sao_Paulo", "2004-11-02", "03:00"), ("America/Havana", "2023-11-05", "04:00")],
    ids=["midnight skipped", "midnight repeated"],
)
def test_a_date_is_its_days_first_instant(tmp_path, zone, day, first, step):
    days = pd.date_range(end=day, periods=3).shift(1).strftime("%Y-%m-%d")
    assert stamps(read(tmp_path, closes_at(*days[::step]), timezone=zone))[1] == f"{day}T{first}:00"


def test_a_vendors_habit_holds_only_for_its_own_spelling(tmp_path):
    with pytest.raises(sl.InputError, match="--dayfirst"):
        read(tmp_path, "Local time,Close\n01/02/2024,1\n")


def test_options_settle_dates(tmp_path):
    text = closes_at("01/02/24")
    assert stamps(read(tmp_path, text, dayfirst=True)) == ["2024-02-01T00:00:00"]
    assert stamps(read(tmp_path, text, dayfirst=False)) == ["2024-01-02T00:00:00"]
    assert stamps(read(tmp_path, text, date_format="%y/%m/%d")) == ["2001-02-24T00:00:00"]


def test_a_late_row_settles_the_whole_file(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    times = pd.date_range("2024-02-01", "2024-02-13", freq="30min", tz="UTC")
    rows = "".join(f"{time:%d/%m/%Y %H:%M};1,234\n" for time in times[:-1])
    bars = read(tmp_path, f"Date;Close\n{rows}13/02/2024 00:00;1,25\n")
    assert list(bars.time) == list(times)
    assert list(bars.close[-2:]) == [1.234, 1.25]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("every", ["1h", "10min"])
def test_the_repeated_hour_of_autumn(tmp_path, monkeypatch, step, every):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 200)
    times = pd.date_range("2023-11-04", "2023-11-06", freq=every, tz="America/New_York")
    rows = [f"{s},{time:%Y-%m-%d %H:%M},{n}\n" for n, time in enumerate(times) for s in "AB"]
    bars = read(tmp_path, "symbol,time,close\n" + "".join(rows[::step]), timezone=times.tz)
    assert list(bars.time) == list(times.repeat(2))
    assert bars.close.is_monotonic_increasing


def test_a_time_that_the_clocks_skipped(tmp_path):
    with pytest.raises(sl.InputError, match=r"line 2.*does not exist in America/New_York"):
        read(tmp_path, closes_at("2024-03-10 02:30"), timezone="America/New_York")


@pytest.mark.parametrize("stamp", ["2024-03-05 14:30Z", "1709649000"])
def test_the_zone_option_leaves_absolute_times_alone(tmp_path, stamp):
    bars = read(tmp_path, closes_at(stamp), timezone="Asia/Tokyo")
    assert stamps(bars) == ["2024-03-05T14:30:00"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["$1,234.50", "$987"], [1234.5, 987]),
        (["1.234,50 €", "1.300"], [1234.5, 1300]),
        (["1\u00a0234,5", "12,345"], [1234.5, 12.345]),
        (["1'234.5"], [1234.5]),
        (["1,23,456.5"], [123456.5]),
        (["-$3.5", "(2.25)", "\u22121.5"], [-3.5, -2.25, -1.5]),
        (["1.1K", "8.2M", "0.07B"], [1100, 8_200_000, 70_000_000]),
        (["151.234", "151.301"], [151.234, 151.301]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1,234", "1,234,567"], [1234, 1234567]),
    ],
)
def test_numbers(tmp_path, written, meant):
    assert list(read(tmp_path, priced(*written)).close) == meant


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (["1,234", "1,301"], "may mark decimals or thousands.*--decimal"),
        (["1.5", "1.25", "1,5"], "line 4: '1,5' in column 'Close' is not a number"),
        (["1.5", "about 2"], "line 3: 'about 2'"),
        (["1.5", "inf"], "line 3.*infinite"),
        (["1.5", "1e999"], "line 3.*infinite"),
    ],
)
def test_doubtful_numbers_are_refused(tmp_path, written, cause):
    with pytest.raises(sl.InputError, match=cause):
        read(tmp_path, priced(*written))


def test_the_decimal_option(tmp_path):
    assert read(tmp_path, priced("1,234"), decimal=",").close[0] == 1.234
    assert read(tmp_path, priced("1.234"), decimal=",").close[0] == 1234


SAVED = {
    "as written": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "windows-1252": lambda text: ("Cours en €, année 2024\n" + text).encode("cp1252"),
    "pipes": lambda text: text.replace(",", "|"),
    "padded": lambda text: text.replace(",", " , "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "capitals": str.upper,
    "titles": lambda text: "sep=,\nPrices, 2024\nExported,2024-05-01\n\n" + text,
    "gaps": lambda text: text.replace("0\n", "0\n\n,,,,,,\n  \n"),
    "nulls": lambda text: text + "A,2030-01-01 00:00:00+00:00,null,null,null,null,null\n",
    "footer": lambda text: text + "Total,,1,1,1,1,1\nSource: a vendor\n",
    "each row twice": lambda text: "".join(2 * row for row in text.splitlines(keepends=True)),
    "newest first": lambda text: "\n".join(_turned(text)),
    "trailing separators": lambda text: text.replace("0\n", "0,\n"),
    "notes over two lines": lambda text: text.replace("volume", "volume,note").replace(
        "0\n", '0,"a,\nb"\n'
    ),
}


def _turned(text):
    header, *rows = text.splitlines()
    return [header, *rows[::-1]]


@pytest.mark.parametrize("block", [700, 1 << 20])
@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_give_the_same_bits(tmp_path, monkeypatch, way, block):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    bars = random_bars(200, ties=True)
    assert_same(read(tmp_path, SAVED[way](bars.to_csv(index=False))), bars)


@pytest.mark.parametrize("block", [700, 1 << 20])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("A,2030-01-01 00:00:00+00:00,10,1", "4 cells instead of 7"),
        ("A,2030-01-01 00:00:00+00:00,1,200.5,3,1,2,7", "comma in 1,200.5 splits"),
        (",2030-01-01 00:00:00+00:00,1,3,1,2,7", "no symbol"),
        ('A,2030-01-01 00:00:00+00:00,1,3,1,2,"7', "quote"),
        ("A,2030-01-01 00:00:00+00:00,1,3,1,two,7", "'two' in column 'close'"),
    ],
)
def test_an_error_names_the_file_and_line(tmp_path, monkeypatch, block, row, cause):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block)
    lines = ["A title", "", *random_bars(300).to_csv(index=False).splitlines()]
    lines[100:100] = ["", ""]
    lines.insert(249, row)
    with pytest.raises(sl.InputError, match=rf"X\.csv, line 250: .*{cause}"):
        read(tmp_path, "\r\n".join(lines))


def test_mixed_symbols_are_not_one_series(tmp_path):
    rows = "".join(f"2024-01-{d:02},{s},{d + n}\n" for d in range(1, 9) for n, s in enumerate("AB"))
    with pytest.raises(sl.InputError, match=r"most stamps repeat.*--map symbol"):
        read(tmp_path, "date,firm,close\n" + rows)
    assert len(read(tmp_path, "date,firm,close\n" + rows, fields={"symbol": "firm"})) == 16


def test_the_frame_can_be_written_to(tmp_path):
    bars = read(tmp_path, priced(1, 2))
    bars.loc[0, "close"] = 5
    bars.loc[0, "open"] = 6
    assert bars.loc[0, ["open", "high", "low", "close"]].tolist() == [6, 1, 1, 5]


@pytest.mark.parametrize(
    "times",
    [
        [date(2024, 1, 2), datetime(2024, 1, 3, 5)],
        ["2024-01-02", datetime(2024, 1, 3, 5)],
        [np.datetime64("2024-01-02"), pd.Timestamp("2024-01-03 05:00:00.000000001")],
        [pd.Timestamp("2024-01-02", tz="UTC"), pd.Timestamp("2024-01-03", tz="Asia/Tokyo")],
        ["2024-01-02", None, "2024-01-03T05:00:00.123456789"],
    ],
)
def test_a_frames_column_of_objects(times):
    assert frame_stamps(times, object) == [pd.Timestamp(time).value for time in times]


def test_files_with_a_korean_symbol_and_with_a_skipped_midnight():
    dirty = Path(__file__).parent / "dirty"
    assert set(sl.read_bars(dirty / "korean_symbol_cp949.csv").symbol) == {"삼성전자"}
    bars = sl.read_bars(dirty / "midnight_dst.csv", timezone="America/Sao_Paulo")
    days = bars.time.dt.tz_convert("America/Sao_Paulo").dt.strftime("%Y-%m-%d")
    assert list(days) == list(pd.read_csv(dirty / "midnight_dst.csv").date)
