"""`streamlabel sweep`: what many widths and horizons make of the bars in files."""

import argparse
from typing import Any

from streamlabel.cli.files import (
    add_file_arguments,
    add_signals,
    load_signals,
    open_history,
    read_whole,
    split_names,
)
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
    add_signals(parser)
    add_config_file(parser)
    add_flags(parser, Config, "other labelling rules", only=Config.model_fields.keys() - _SWEPT)
    add_file_arguments(parser)


def run(args: argparse.Namespace) -> int:
    swept: dict[str, Any] = {name: split_names(getattr(args, name)) for name in _SWEPT}
    for name, values in swept.items():
        setattr(args, name, next(iter(values), None))
    config = load_config(args)

    from streamlabel.files.writer import TableWriter
    from streamlabel.tables.sweep import sweep

    with open_history(args) as history:
        inputs = [*history.inputs, *filter(None, [args.signals])]
        with TableWriter(args.output, inputs) as output:
            bars = read_whole(history)
            given = {name: values for name, values in swept.items() if values}
            output.write(sweep(bars, config, signals=load_signals(args, history), **given))
    return 0
