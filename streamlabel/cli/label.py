"""`streamlabel label`: files of bars to a file of labels."""

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from streamlabel.cli.files import add_file_arguments, open_history, progress_bar, split_names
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
    add_rules(parser)
    add_file_arguments(parser)


def run(args: argparse.Namespace) -> int:
    config = load_config(args)

    from streamlabel.files.labelling import Labelling
    from streamlabel.files.writer import TableWriter

    with _cleaning_up_when_terminated(), open_history(args) as history:
        labelling = Labelling(history, config, split_names(args.columns) or None)
        with TableWriter(args.output, inputs=history.files) as output:
            tables = labelling.tables(output.folder)
            with progress_bar("labelling") as history.on_progress:
                table = next(tables)
            with progress_bar("writing", shown=output.folder is not None) as show:
                output.write(table)
                written = len(table)
                for table in tables:
                    output.write(table)
                    written += len(table)
                    show(written / labelling.labels)
    censored = f", {labelling.censored:,} censored" if labelling.censored else ""
    print(
        f"{history.summary()}; labels: {labelling.labels:,} written, "
        f"{labelling.still_open:,} still open{censored}",
        file=sys.stderr,
    )
    return 0


@contextmanager
def _cleaning_up_when_terminated() -> Iterator[None]:
    """By default SIGTERM ends Python without unwinding, which would leave the draft behind."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
