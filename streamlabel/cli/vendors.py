"""The flags of the commands that take a vendor's live bars."""

import argparse
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING

from streamlabel.cli import files
from streamlabel.errors import ConfigError

if TYPE_CHECKING:
    from streamlabel.feeds import Feed, Source

log = logging.getLogger("streamlabel.feeds")

#: The flags that mean nothing without a vendor.
VENDOR_FLAGS = ("grace", "tape", "rest_url", "stream_url", "warm", "since")


def add_vendor(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("live bars")
    add = group.add_argument
    add("--interval", dest="bar_interval", metavar="SPAN", help="the length of a bar (default: 1m)")
    add("--grace", metavar="SPAN", help="how long a bar is held for corrections after its end")
    add("--tape", choices=["iex", "sip"], help="whose trades Alpaca's bars hold (default: iex)")
    add("--rest-url", metavar="URL", help="a proxy or test server for the vendor's history")
    add("--stream-url", metavar="URL", help="a proxy or test server for the vendor's stream")
    start = group.add_mutually_exclusive_group()
    start.add_argument(
        "--warm", type=int, metavar="BARS", help="start a new symbol so far back (default: 2000)"
    )
    start.add_argument("--since", metavar="TIME", help="start a new symbol at this ISO 8601 time")


@contextmanager
def open_feed(args: argparse.Namespace, vendor: str, symbols: Sequence[str]) -> Iterator["Feed"]:
    """The feed, with `args.files` as its history. Its counts are logged at the end."""
    from streamlabel.feeds.feed import DEFAULT_WARM, Feed

    args.adjust = False  # Live prices are raw, so a file's must be too.
    feed = Feed(
        _source(args, vendor.lower()),
        symbols,
        warm=DEFAULT_WARM if args.warm is None else args.warm,
        since=args.since,
        history=files.load_bars(args) if args.files else None,
        grace=args.grace,
    )
    try:
        yield feed
    finally:
        if feed.counts.bars:
            counts = asdict(feed.counts).items()
            log.info(", ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in counts))


def _source(args: argparse.Namespace, vendor: str) -> "Source":
    from streamlabel.feeds import Alpaca, Exchange

    interval = args.bar_interval or "1m"
    urls = {"rest_url": args.rest_url, "stream_url": args.stream_url}
    if vendor == "alpaca":
        return Alpaca(interval, tape=args.tape or "iex", **urls)
    if args.tape:
        raise ConfigError("--tape applies only to alpaca")
    return Exchange(vendor, interval, **urls)
