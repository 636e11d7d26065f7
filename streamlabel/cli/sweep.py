"""`streamlabel sweep`: what many widths and horizons make of the bars in files."""

import argparse
from typing import Any

from streamlabel.cli.files import add_file_arguments, load_bars, split_names
from streamlabel.cli.options import add_config_file, add_flags, load_config
from streamlabel.config import Config

_SWEPT = ("profit", "stop", "horizon")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="a .csv, .tsv, .parquet or .jsonl file (default: CSV on standard output)",
    )
    group = parser.add_argument_group("settings to sweep, with commas between their values")
    for name in _SWEPT:
        meaning = Config.model_fields[name].description
        group.add_argument(f"--{name}", action="append", metavar="VALUES", help=meaning)
    add_config_file(parser)
    add_flags(parser, Config, "other labelling rules", only=Config.model_fields.keys() - _SWEPT)
    add_file_arguments(parser, without=["features"])


def run(args: argparse.Namespace) -> int:
    swept: dict[str, Any] = {name: split_names(getattr(args, name)) for name in _SWEPT}
    for name, values in swept.items():
        setattr(args, name, next(iter(values), None))
    config = load_config(args)

    from streamlabel.files.sources import find_files
    from streamlabel.files.writer import TableWriter
    from streamlabel.tables.sweep import sweep

    with TableWriter(args.output, inputs=find_files(args.files)) as output:
        rows = sweep(
            load_bars(args),
            config,
            profit=swept["profit"] or None,
            stop=swept["stop"] or None,
            horizon=swept["horizon"] or None,
        )
        output.write(rows)
    return 0
