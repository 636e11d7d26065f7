import argparse
from typing import TYPE_CHECKING

from streamlabel.cli import broker, options
from streamlabel.wire.errors import ServiceError

if TYPE_CHECKING:
    from streamlabel.wire.protocol import Status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="one JSON object for each service")
    parser.add_argument(
        "--forget", metavar="INSTANCE", help="clear the status of a service that is gone for good"
    )
    broker.add_broker(parser)
    options.add_config_file(parser)


def run(args: argparse.Namespace) -> int:
    """Exits with 0 only if every service is healthy."""
    from streamlabel.cli.table import printable
    from streamlabel.client.status import forget, statuses
    from streamlabel.wire.protocol import encode

    settings = broker.load_broker(args)
    if args.forget:
        broker.run_async(forget(settings, args.forget))
        return 0
    found = broker.run_async(statuses(settings))
    if not found:
        named = f" as {settings.instance!r}" if settings.instance else ""
        raise ServiceError(f"no service has run{named} on {settings.address}")
    for status in found:
        lines = [encode(status).decode()] if args.json else map(printable, _describe(status))
        print(*lines, sep="\n")
    return int(any(status.problem for status in found))


def _describe(status: "Status") -> list[str]:
    state = "online" if status.online else "offline"
    heading = f"{status.instance}: {state}, {status.problem or 'healthy'} (as of {status.time})"
    log = status.labels
    counts = status.counts
    kept = f"offsets {log.first} to {log.end - 1}" if log.end else "empty"
    rows = {
        "rules": ", ".join(status.names),
        "topics": f"{status.prefix}bars/<symbol> in, {status.labels_topic} out",
        "symbols": f"{status.symbols:,}, with {status.open_windows:,} open windows",
        "log": f"{log.log}, {kept}, {log.end - log.published:,} not yet published",
        "taken": f"{counts.bars:,} bars, {counts.trades:,} trades, {counts.signals:,} signals",
        "left out": f"{counts.refused:,} refused, {counts.skipped:,} skipped, {status.held:,} held",
        "made": f"{counts.labels:,} labels, {counts.censored:,} censored windows",
        "broker": f"{counts.connections:,} connections, {counts.sessions_lost:,} sessions lost",
    }
    return [heading, *(f"  {name:<10} {text}" for name, text in rows.items())]
