"""`streamlabel status`: how each service and learner is doing and, on request, each symbol."""

import argparse
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from msgspec.structs import asdict

from streamlabel.cli import broker, options
from streamlabel.wire.errors import DeniedError, ServiceError

if TYPE_CHECKING:
    from streamlabel.wire.predictions import LearnerStatus, PublishedScores
    from streamlabel.wire.protocol import Status, SymbolStatus

_HEADINGS = (
    *("symbol", "name", "last bar (UTC)", "age", "close", "volatility", "open"),
    *("+1", "-1", "0", "held", "revised", "refused", "reason"),
)
_TEXT = ("symbol", "name", "last bar (UTC)", "reason")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="one JSON object for each service")
    parser.add_argument("--symbols", action="store_true", help="a row for each symbol, too")
    parser.add_argument(
        "--forget", metavar="INSTANCE", help="clear the status of a service that is gone for good"
    )
    broker.add_broker(parser)
    options.add_config_file(parser)


def run(args: argparse.Namespace) -> int:
    """Exits with 0 only if every service is healthy."""
    from streamlabel.cli.listing import print_table
    from streamlabel.cli.table import printable
    from streamlabel.client.status import forget, learner_statuses, statuses, symbol_statuses
    from streamlabel.wire.protocol import encode

    settings = broker.load_broker(args)
    if args.forget:
        broker.run_async(forget(settings, args.forget))
        return 0
    found = broker.run_async(statuses(settings))
    if not found:
        named = f" as {settings.instance!r}" if settings.instance else ""
        raise ServiceError(f"no service has run{named} on {settings.address}")
    learners = []
    with suppress(DeniedError):  # a login may be allowed only the services' topics
        learners = broker.run_async(learner_statuses(settings))
    if settings.instance:
        learners = [one for one in learners if one.learns_from(found[0])]
    for status in found:
        symbols = []
        if args.symbols and status.online:
            symbols = broker.run_async(symbol_statuses(settings, status.instance))
        if args.json:
            fields = asdict(status)
            fields["learners"] = [one for one in learners if one.learns_from(status)]
            if args.symbols:
                fields["by_symbol"] = symbols
            print(encode(fields).decode())
            continue
        print(*map(printable, _describe(status)), sep="\n")
        if symbols:
            print()
            symbols.sort(key=lambda symbol: (0, symbol.time) if symbol.idle else (1, ""))
            print_table(_HEADINGS, [_symbol_row(symbol) for symbol in symbols], _TEXT)
    for learner in () if args.json else learners:
        print(*map(printable, _describe_learner(learner)), sep="\n")
    return int(any(status.problem for status in found))


def _describe_learner(status: "LearnerStatus") -> list[str]:
    if status.is_last_will:
        return [
            f"learner {status.model}: offline, {status.problem}",
            "  It left no scores. Those up to its last checkpoint come back when it restarts.",
        ]
    state = "online" if status.online else "offline"
    if status.online and (status.problem or status.catching_up):
        state += f", {status.problem or 'catching up'}"
    rows = [("total", status.total), *((f"fit {v}", own) for v, own in status.versions.items())]
    return [
        f"learner {status.model}: {state} (as of {status.time})",
        f"  {'rules':<10} {status.name or 'none yet'}",
        *(f"  {name:<10} {_scores_text(scores)}" for name, scores in rows),
    ]


def _scores_text(scores: "PublishedScores") -> str:
    if scores.model is None:
        return f"no label scored: {scores.reason}" if scores.reason else "no label scored"
    form = ".1%" if scores.metric == "accuracy" else ".4g"
    text = f"{scores.verdict}: {scores.metric} {scores.model:{form}} on {scores.scored:,} labels"
    if scores.margin is None or scores.error is None:
        return text
    return f"{text}, margin {scores.margin:+{form}}, error {scores.error:{form}}"


def _symbol_row(status: "SymbolStatus") -> list[str]:
    from streamlabel.cli.listing import age_text, number_text, time_text

    volatility = number_text(status.volatility, 3)
    if status.idle:
        volatility = "idle"
    elif status.volatility is None and status.time is not None:
        volatility = f"warming up ({status.bars:,})"
    refused = status.refused.count if status.refused else 0
    reasons = [status.refused.reason, *status.notes] if status.refused else status.notes
    if status.unlabelled:
        reasons = [f"{status.unlabelled.cause}. {status.unlabelled.remedy}"]
    return [
        status.symbol,
        status.name,
        time_text(status.time),
        age_text(status.age),
        number_text(status.close, 10),
        volatility,
        f"{status.open_windows:,}",
        *(f"{count:,}" for count in (*status.classes, status.held, status.revisions, refused)),
        "; ".join(reasons),
    ]


def _describe(status: "Status") -> list[str]:
    state = "online" if status.online else "offline"
    health = status.problem or ("degraded" if status.unlabelled_symbols else "healthy")
    heading = f"{status.instance}: {state}, {health} (as of {status.time})"
    if status.is_last_will:
        return [
            f"{status.instance}: offline, {health} (it had connected at {status.time})",
            "  It left no figures. What it had committed is in its state file.",
        ]
    started = datetime.fromisoformat(status.time) - timedelta(seconds=int(status.uptime))
    log = status.labels
    counts = status.counts
    kept = f"offsets {log.first} to {log.end - 1}" if log.end else "empty"
    rows = {
        "rules": ", ".join(status.names),
        "topics": f"{status.prefix}bars/<symbol> in, {status.labels_topic} out",
        "symbols": f"{status.symbols:,}, with {status.open_windows:,} open windows",
        "log": f"{log.log}, {kept}, {log.end - log.published:,} not yet published",
        "started": f"{started:%Y-%m-%dT%H:%M:%SZ}; the counts below are since then",
        "taken": f"{counts.bars:,} bars, {counts.trades:,} trades, {counts.signals:,} signals",
        "left out": f"{counts.refused:,} refused, {counts.skipped:,} skipped "
        f"({counts.revisions:,} of them revisions), {status.held:,} held",
        "made": f"{counts.labels:,} labels, {counts.censored:,} censored windows",
        "broker": f"{counts.connections:,} connections, {counts.sessions_lost:,} sessions lost",
    }
    shown = [*rows.items(), *(("warning", line) for line in status.warnings())]
    return [heading, *(f"  {name:<10} {text}" for name, text in shown)]
