"""`streamlabel label`: files of bars to a file of labels."""

import argparse
import atexit
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from streamlabel.cli.files import (
    add_feature_bars,
    add_file_arguments,
    add_signals,
    open_history,
    progress_bar,
    split_names,
    take_feature_function,
)
from streamlabel.cli.options import add_rules, load_config
from streamlabel.schema import EXTRA_COLUMNS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="a .csv, .tsv, .parquet or .jsonl file (default: CSV on standard output)",
    )
    parser.add_argument(
        "--columns",
        action="append",
        metavar="NAMES",
        help="only symbol, start and these, separated by commas; "
        f"besides the usual ones there are {', '.join(EXTRA_COLUMNS)}",
    )
    add_signals(parser)
    add_feature_bars(parser)
    parser.add_argument(
        "--unresolved", action="store_true", help="add a row for each window without a label"
    )
    parser.add_argument(
        "--complete", action="store_true", help="only entries whose whole horizon is in the data"
    )
    add_rules(parser)
    add_file_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config = load_config(args)
    function = take_feature_function(args)

    from streamlabel.files.bars import until_settled
    from streamlabel.files.labelling import Labelling
    from streamlabel.files.signals import read_signal_file
    from streamlabel.files.threads import one_ahead
    from streamlabel.files.writer import TableWriter

    # On its way out Python would walk all of numba's and pandas' objects, several times.
    atexit.register(gc.freeze)
    with _cleaning_up_when_terminated(), open_history(args) as history:
        signals = None
        if args.signals:
            signals = read_signal_file(args.signals, history.options, args.signals_timezone)
        labelling = Labelling(
            history,
            config,
            split_names(args.columns) or None,
            function=function,
            signals=signals,
            unresolved=args.unresolved,
            complete=args.complete,
        )
        inputs = [*history.inputs, *filter(None, [args.signals])]

        def write() -> None:
            with (
                TableWriter(args.output, inputs, whole=True) as output,
                closing(one_ahead(labelling.tables(output.folder), labelling.cancel)) as tables,
            ):
                with progress_bar("reading") as history.on_progress:
                    output.write(next(tables))
                with progress_bar("labelling") as show:
                    for table in tables:
                        output.write(table)
                        show(history.share_done)

        until_settled(write)
    summary = f"{history.summary()}; {labelling.tally.summary()}"
    print(summary, *labelling.checker.texts(), sep="\n", file=sys.stderr)
    return 0


@contextmanager
def _cleaning_up_when_terminated() -> Iterator[None]:
    """By default SIGTERM ends Python without unwinding, which would leave the draft behind."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
