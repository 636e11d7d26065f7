import argparse
import sys
from pathlib import Path

from streamlabel.cli import broker, options
from streamlabel.service.settings import ServiceSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        help="a .parquet, .csv or .jsonl file (default: CSV on standard output)",
    )
    parser.add_argument(
        "--offset", type=int, metavar="N", help="where to start (default: the oldest that is kept)"
    )
    parser.add_argument("--name", help="only the labels of this set of rules")
    options.add_flags(parser, ServiceSettings, "service", {"state", "instance"})
    options.add_config_file(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.files.writer import TableWriter
    from streamlabel.service.storage.reader import StateReader

    path, count = broker.load_service(args).state_file, 0
    with StateReader(path) as state, TableWriter(args.output, inputs=[path]) as out:
        for frame in state.frames(args.offset, args.name):
            out.write(frame)
            count += len(frame)
    expired = args.offset is None and state.log.first
    print(
        f"exported {count:,} labels of the log {state.log.name}; its next offset is {state.log.end}"
        + (f"; the {state.log.first:,} oldest have expired" if expired else ""),
        file=sys.stderr,
    )
    return 0
