"""`streamlabel feed`: a vendor's live bars, to the service or straight to labels."""

import argparse
import logging
import signal
import sys
from collections.abc import Coroutine
from contextlib import aclosing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from streamlabel.cli import broker, files, options
from streamlabel.config import Config
from streamlabel.errors import BarError, ConfigError

if TYPE_CHECKING:
    from streamlabel.feeds import Feed, Source

log = logging.getLogger("streamlabel.feeds")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("vendor", metavar="VENDOR", help="alpaca, or an exchange as ccxt names it: binance, kraken")
    add("symbols", metavar="SYMBOL", nargs="+", help="as the vendor names it: BTC/USDT, AAPL")
    add("--interval", default="1m", metavar="SPAN", help="the length of a bar (default: 1m)")
    add("--grace", metavar="SPAN", help="how long a bar is held for corrections after its end")
    add("--label", action="store_true", help="print the labels, with no broker and no saved state")
    add("--tape", choices=["iex", "sip"], help="whose trades Alpaca's bars hold (default: iex)")
    add("--rest-url", metavar="URL", help="a proxy or test server for the vendor's history")
    add("--stream-url", metavar="URL", help="a proxy or test server for the vendor's stream")
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--warm", type=int, metavar="BARS", help="start a new symbol so far back (default: 2000)"
    )
    start.add_argument("--since", metavar="TIME", help="start a new symbol at this ISO 8601 time")
    files.add_file_arguments(parser, flag="--history", without=("adjust", "bars", "features"))
    # Live prices are raw, so a file's must be too.
    parser.set_defaults(adjust=False, file_options=[*parser.get_default("file_options"), "adjust"])
    broker.add_broker(parser)
    options.add_config_file(parser)
    options.add_flags(parser, Config, "labelling rules, with --label")


def run(args: argparse.Namespace) -> int:
    from streamlabel.feeds.feed import DEFAULT_WARM, Feed

    if not args.label and (rules := options.overrides(Config, args)[1]):
        flag = "--" + next(iter(rules)).replace("_", "-")
        raise ConfigError(f"{flag} is a labelling rule: give it to `serve`, or add --label")
    if args.label and args.broker:
        raise ConfigError("--label uses no broker: leave out one of --label and --broker")
    target = options.load_config(args) if args.label else broker.load_broker(args)
    broker.log_to_stderr()
    feed = Feed(
        _source(args),
        args.symbols,
        warm=DEFAULT_WARM if args.warm is None else args.warm,
        since=args.since,
        history=files.load_bars(args) if args.files else None,
        grace=args.grace,
    )
    if isinstance(target, Config):
        work = _print_labels(feed, target)
    else:
        from streamlabel.feeds.bridge import bridge

        work = bridge(feed, target)
    try:
        broker.run_async(_until_terminated(work))
    finally:
        if feed.counts.bars:
            counts = asdict(feed.counts).items()
            log.info(", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts))
    return 0


def _source(args: argparse.Namespace) -> "Source":
    from streamlabel.feeds import Alpaca, Exchange

    urls = {"rest_url": args.rest_url, "stream_url": args.stream_url}
    if args.vendor.lower() == "alpaca":
        return Alpaca(args.interval, tape=args.tape or "iex", **urls)
    if args.tape:
        raise ConfigError("--tape applies only to alpaca")
    return Exchange(args.vendor.lower(), args.interval, **urls)


async def _until_terminated(work: Coroutine[Any, Any, None]) -> None:
    import asyncio

    task = asyncio.create_task(work)
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    try:
        await task
    except asyncio.CancelledError:
        if (main := asyncio.current_task()) and main.cancelling():
            raise  # Ctrl-C, which has an exit code of its own.


async def _print_labels(feed: "Feed", config: Config) -> None:
    from msgspec.structs import astuple

    from streamlabel.cli.table import label_printer
    from streamlabel.engine.streaming import Engine
    from streamlabel.schema import label_id
    from streamlabel.wire.entries import LoggedLabel

    engine = Engine(config)
    show = label_printer()
    async with aclosing(aiter(feed)) as bars:
        async for bar in bars:
            try:
                labels = engine.update(**bar._asdict())
            except BarError as error:
                log.warning("%s", error)
                continue
            for label in labels:
                logged = LoggedLabel(*astuple(label))
                logged.id = label_id(config.name, label)
                logged.name = config.name
                show(logged)
