"""`streamlabel windows`: the windows that a running service has open for a symbol."""

import argparse
import sys

from streamlabel.cli import broker, options
from streamlabel.errors import InputError

_HEADINGS = ("name", "start (UTC)", "bars", "side", "entry", "upper", "lower", "volatility")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("symbol", metavar="SYMBOL")
    parser.add_argument("--name", help="only the windows of this set of rules")
    parser.add_argument("--json", action="store_true", help="one JSON object for each window")
    broker.add_broker(parser)
    options.add_config_file(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.cli.listing import number_text, print_table, time_text
    from streamlabel.client.status import open_windows
    from streamlabel.wire.protocol import encode

    if not args.symbol.isprintable():
        raise InputError(f"{args.symbol!r:.80} cannot be a symbol")
    windows = broker.run_async(open_windows(broker.load_broker(args), args.symbol, args.name))
    if args.json:
        for window in windows:
            print(encode(window).decode())
        return 0
    if not windows:
        print(f"{args.symbol} has no open window", file=sys.stderr)
        return 0
    rows = [
        [
            window.name,
            time_text(window.start),
            f"{window.bars:,}",
            f"{window.side:+d}",
            *(number_text(price, 10) for price in (window.entry, window.upper, window.lower)),
            number_text(window.volatility, 3),
        ]
        for window in windows
    ]
    print_table(_HEADINGS, rows, text=("name", "start (UTC)"))
    return 0
