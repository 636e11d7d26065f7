"""The keys of a JSON object are read as a file's header is."""

import subprocess
import sys

import pytest

import streamlabel as sl
from streamlabel.names import resolve_keys


def resolved(keys, **fields):
    return dict(resolve_keys(tuple(keys.split()), tuple(fields.items())))


def test_every_field_of_a_bar_is_known_by_its_own_name():
    names = sl.Bar.__struct_fields__
    assert resolve_keys(names) == {name: name for name in names}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            "Date Open High close",
            {"time": "Date", "open": "Open", "high": "High", "close": "close"},
        ),
        ("ticker ts price", {"symbol": "ticker", "time": "ts", "close": "price"}),
        ("date timestamp close adjClose", {"time": "timestamp", "close": "close"}),
        ("time adjClose divCash", {"time": "time", "close": "adjClose"}),
        ("bid ask", {"bid_close": "bid", "ask_close": "ask"}),
    ],
)
def test_vendors_names(keys, expected):
    assert resolved(keys) == expected


def test_single_letters():
    prices = {"open": "o", "high": "h", "low": "l", "close": "c", "volume": "v"}
    assert resolved("T S o h l c v t n vw") == {"symbol": "S", "time": "t", **prices}
    assert resolved("T o h l c v t") == {"symbol": "T", "time": "t", **prices}


def test_a_choice_stands():
    found = resolved("time close mid side at", close="mid", side=None, time="at")
    assert found == {"close": "mid", "time": "at"}


def test_rival_spellings_are_refused():
    with pytest.raises(sl.InputError, match="several columns could be the high: 'high', 'High'"):
        resolved("time close high High")


def test_it_needs_neither_numpy_nor_pandas():
    code = "import sys, streamlabel.names; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
