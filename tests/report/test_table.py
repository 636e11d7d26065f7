import io
import json
import re

import pytest

from streamlabel.cli.table import label_printer
from streamlabel.times import to_nanoseconds
from streamlabel.wire.entries import LoggedLabel


class Screen(io.TextIOWrapper):
    def isatty(self):
        return True


def label(**changes):
    fields = {"symbol": "AAPL", "start": "2024-01-02", "end": "2024-01-05", "bars": 3}
    fields |= {"outcome": "stop", "label": -1, "score": -1.0, "ret": -0.02, "side": 1}
    fields |= {"entry": 150.0, "exit": 147.0, "upper": 153.0, "lower": 147.0, "volatility": 0.01}
    fields |= {"ambiguous": False, "meta": 0, "gapped": False, "name": "default", **changes}
    return LoggedLabel(**fields | {name: to_nanoseconds(fields[name]) for name in ("start", "end")})


def printed(*labels, device=Screen, encoding="utf-8", **options):
    out = device(io.BytesIO(), encoding)
    show = label_printer(out, **options)
    for each in labels:
        show(each)
    return out.buffer.getvalue().decode()


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    for name, value in {"COLUMNS": "120", "LINES": "24", "NO_COLOR": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)


def test_a_table_on_a_terminal():
    expected = """\
symbol  start (UTC)  end (UTC)   bars     entry      exit       ret  outcome  label  score
AAPL    2024-01-02   2024-01-05     3    150.00    147.00  -0.02000  stop        -1  -1.00
AAPL    2024-01-02   2024-01-05     3    150.00    147.00  -0.02000  timeout      0  +0.25
"""
    assert printed(label(), label(outcome="timeout", label=0, score=0.25)) == expected


@pytest.mark.parametrize("options", [{"device": io.TextIOWrapper}, {"json": True}])
def test_json_lines_in_a_pipe_or_on_request(options):
    lines = printed(label(symbol="a\nb"), label(), **options).splitlines()
    assert [json.loads(line)["symbol"] for line in lines] == ["a\nb", "AAPL"]


def test_control_characters_stay_text():
    text = printed(label(symbol="\x1b[2J\r\n\x9b\u202e"))
    assert r"\x1b[2J\r\n\x9b\u202e" in text
    assert text.replace("\n", "", 2).isprintable()
    assert r"\u65e5" in printed(label(symbol="日"), encoding="ascii")


def test_columns_appear_and_widen_under_a_new_heading():
    later = label(name="fast", side=-1, start="2024-01-02T09:30:05", entry=1.08123)
    _, _, heading, row = printed(label(), later).splitlines()
    assert heading.split()[:2] == ["name", "symbol"]
    assert row.startswith("fast  AAPL    2024-01-02 09:30:05")
    assert row[: heading.index("entry") + 5].endswith("-1   1.08123")


def test_wide_characters_line_up():
    _, plain, wide = printed(label(), label(symbol="日経")).splitlines()
    assert plain.index("2024") == wide.index("2024") + 2


def test_a_narrow_terminal_drops_columns_rather_than_wrap(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    lines = printed(*[label(start="2024-01-02T09:30")] * 50).splitlines()
    assert max(map(len, lines)) <= 60
    assert sum("outcome" in line for line in lines) == 3  # one on each screen


def test_colour_changes_no_text(monkeypatch):
    plain = printed(label())
    monkeypatch.delenv("NO_COLOR")
    coloured = printed(label())
    assert "\x1b[31mstop" in coloured
    assert re.sub(r"\x1b\[\d+m", "", coloured) == plain
