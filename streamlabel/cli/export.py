import argparse
import sys
from pathlib import Path

from streamlabel.cli import broker
from streamlabel.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        help="a .parquet, .csv or .jsonl file (default: CSV on standard output)",
    )
    parser.add_argument(
        "--offset",
        type=broker.offset,
        metavar="[LOG:]N",
        help="where to start (default: the oldest that is kept)",
    )
    parser.add_argument("--name", help="only the labels of this set of rules")
    parser.add_argument(
        "--bars", action="store_true", help="the bars that counted, instead of their labels"
    )
    broker.add_state(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.files.writer import TableWriter
    from streamlabel.service.storage.reader import StateReader
    from streamlabel.wire.offsets import resume_at

    if args.bars and (args.offset is not None or args.name):
        raise ConfigError("--offset and --name choose among labels, so they do not go with --bars")
    path = broker.load_service(args).state_file
    count = 0
    with StateReader(path) as state, TableWriter(args.output, inputs=[path]) as out:
        if args.bars:
            frames = state.bar_frames()
            what = "bars"
            expired = state.expired_bars
        else:
            start = None
            if args.offset not in (None, "earliest"):
                start = resume_at(args.offset, state.log.name, state.log.ancestors)
                if start is None:
                    raise ConfigError(
                        f"--offset names another instance's log than {state.log.name}"
                    )
            frames = state.frames(start, args.name)
            what = f"labels; to go on from here, give --offset {state.log.name}:{state.log.end}"
            expired = state.log.first
        for frame in frames:
            out.write(frame)
            count += len(frame)
    summary = f"exported {count:,} {what}"
    if expired and args.offset is None:
        summary += f"; the {expired:,} oldest have expired"
    print(summary, file=sys.stderr)
    return 0
