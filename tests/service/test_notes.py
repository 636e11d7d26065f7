"""What the log and `status` tell of symbols that do get labels, and of a service that died."""

import logging

from msgspec.structs import replace

from streamlabel.cli import status
from streamlabel.service import queries
from streamlabel.service.health import InputHealth
from streamlabel.service.refusals import RefusalReporter
from streamlabel.service.runner import Service
from streamlabel.wire.protocol import LOST
from tests.service.helpers import FIXED, bar
from tests.service.offline import NOW


def test_misprints_forming_candles_and_revisions_are_told(offline, caplog):
    service = offline(FIXED)
    health = InputHealth(service.journal.intake, [FIXED], None, NOW)
    for n in range(40):
        service.send("bars/clean", bar(n))
        service.send("bars/misprinted", bar(n, 10 if n == 5 else 100))
        service.send("bars/mended", [bar(n, 10)] * (n == 5) + [bar(n)])
        service.send("bars/forming", [bar(n, 100.1), bar(n)])
        service.send("bars/corrected", [bar(n), *[bar(n, 100.1)] * (n % 4 == 3)])
        health.observe(service.now)

    def told(symbol):
        own = queries.symbol_status(service.journal, symbol, "default", NOW)
        row = dict(zip(status._HEADINGS, status._symbol_row(own), strict=True))
        lines = [line for line in caplog.messages if line.startswith(f"{symbol!r}: ")]
        assert row["reason"] in (lines[-1] if lines else "")
        return row["held"], row["revised"], len(lines), row["reason"][:42]

    assert told("clean") == ("0", "0", 0, "")
    assert told("misprinted") == ("0", "0", 1, "a price of it was a misprint")
    assert told("mended") == ("0", "1", 1, "a price of it was a misprint")
    assert told("forming") == ("1", "40", 1, "its bars are taken for forming candles, so")
    assert told("corrected") == ("0", "10", 2, "its bars are revised after they have count")


def test_a_symbol_that_is_always_refused_hides_no_other(offline, caplog):
    service = offline()
    reporter = RefusalReporter("refused")
    faults = service.journal.intake.faults
    for second in range(100):
        other = bar(second, None if second == 50 else 100, symbol="B")
        service.send("bars", [bar(second, None, symbol="A"), other])
        reporter.log(faults, second)
        faults.clear()
        reporter.sum_up(None, second)
    assert sum("('A')" in line for line in caplog.messages) == 2
    (line,) = [line for line in caplog.messages if "('B')" in line]
    assert "at 2024-01-01T00:50:00Z: Expected `float`" in line


def test_status_dates_its_counts_and_shows_none_from_a_last_will(offline):
    service = offline()
    first = Service(service.settings, [FIXED], service.store).status()
    running = replace(first, time="2025-01-01T01:00:00Z", uptime=3600.2)
    assert any("2025-01-01T00:00:00Z; the counts" in line for line in status._describe(running))
    text = "\n".join(status._describe(replace(first, problem=LOST)))
    assert "state file" in text and "symbols" not in text and "empty" not in text


def test_the_log_says_when_the_file_was_restored(offline, caplog):
    service = offline()
    service.send("bars/A", bar(0))
    with service.store.transaction():
        service.store.put("restored", True)
    with caplog.at_level(logging.INFO):
        service.restart()
        service.restart()
    assert caplog.text.count("restored from a backup") == 1
