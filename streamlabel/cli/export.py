import argparse
import glob
import signal
import sys
from pathlib import Path

from streamlabel.cli import broker, options
from streamlabel.errors import ConfigError
from streamlabel.service.settings import ServiceSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="a .parquet, .csv or .jsonl file (default: CSV on standard output); with --follow, "
        "a folder, postgresql://user@host/database or sqlite:///labels.db",
    )
    parser.add_argument(
        "--offset",
        type=broker.offset,
        metavar="[LOG:]N|earliest",
        help="where to start (default: the oldest that is kept, or where --follow had got to)",
    )
    parser.add_argument("--name", help="only the labels of this set of rules, or the bars for it")
    parser.add_argument(
        "--bars", action="store_true", help="the bars that counted, instead of their labels"
    )
    parser.add_argument("--symbols", metavar="A,B", help="with --bars, only these symbols")
    parser.add_argument(
        "--predictions",
        nargs="*",
        type=Path,
        metavar="FILE",
        help="what learners have published, instead of labels (default: the .predictions files "
        "of `run` beside the state file, and of `learn` in the working folder)",
    )
    parser.add_argument(
        "--follow", action="store_true", help="keep writing the labels that come through the broker"
    )
    parser.add_argument("--table", help="with --follow, the database's table (default: labels)")
    parser.add_argument(
        "--commit-seconds",
        type=float,
        metavar="SECONDS",
        help="with --follow, the time between commits (default: 1, or 10 for a folder)",
    )
    parser.add_argument(
        "--merge",
        action="store_true",
        help="join the small files that --follow has written to the folder -o, and exit",
    )
    options.add_flags(parser, ServiceSettings, "service", {"state"})
    broker.add_broker(parser)
    options.add_config_file(parser)


def run(args: argparse.Namespace) -> int:
    if args.symbols and not args.bars:
        raise ConfigError("--symbols needs --bars")
    if args.predictions is not None:
        _export_predictions(args)
    elif args.merge:
        _merge(args)
    elif args.follow:
        broker.run_async(_follow(args))
    else:
        _export(args)
    return 0


def _export_predictions(args: argparse.Namespace) -> None:
    from streamlabel.files.writer import TableWriter
    from streamlabel.learn.prediction_store import SUFFIX, read_frames

    others = ("offset", "bars", "follow", "table", "commit_seconds", "merge", "broker")
    if any(getattr(args, flag) not in (None, False) for flag in others):
        raise ConfigError("--predictions takes only -o, --name and --state")
    state = broker.state_file(args)
    found = [*state.parent.glob(f"{glob.escape(state.name)}.*{SUFFIX}")]
    if not args.state:
        found += Path().glob(f"streamlabel-*{SUFFIX}")
    paths = args.predictions or sorted({path.resolve() for path in found})
    if not paths:
        raise ConfigError(
            f"there are no predictions of {state} or in this folder: name the {SUFFIX} file that "
            "lies beside the learner's checkpoint"
        )
    count = 0
    with TableWriter(args.output, inputs=paths) as out:
        for frame in read_frames(paths, args.name):
            out.write(frame)
            count += len(frame)
    print(f"exported {count:,} predictions", file=sys.stderr)


def _merge(args: argparse.Namespace) -> None:
    from streamlabel.sinks.folder import Folder

    folder = Path(args.output or "").expanduser()
    if args.follow or not args.output or not folder.is_dir():
        raise ConfigError("--merge takes only -o, with a folder that --follow has written")
    before, after = Folder(folder, None).merge()
    print(f"merged {before:,} files into {after:,}", file=sys.stderr)


async def _follow(args: argparse.Namespace) -> None:
    import asyncio

    from streamlabel.sinks.target import sink_for
    from streamlabel.sinks.writer import Writer

    if args.bars or args.state:
        raise ConfigError("--follow takes labels from the broker: leave out --bars and --state")
    if args.commit_seconds is not None and not 0 < args.commit_seconds <= 3600:
        raise ConfigError("--commit-seconds must be above 0, and at most 3600")
    sink = sink_for(args.output or "", args.table, args.name)
    writer = Writer(sink, broker.load_broker(args), args.name, args.offset, args.commit_seconds)
    broker.log_to_stderr()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(writer.stop))
    await writer.run()
    summary = f"exported {writer.added:,} labels"
    if writer.repeats:
        summary += f"; {writer.repeats:,} more were there already"
    print(summary, file=sys.stderr)


def _export(args: argparse.Namespace) -> None:
    from streamlabel.files.writer import TableWriter
    from streamlabel.service.storage.reader import StateReader
    from streamlabel.sinks.target import is_url
    from streamlabel.wire.offsets import resume_at

    if is_url(args.output or "") or args.broker or args.table or args.commit_seconds:
        raise ConfigError("a database's URL, --broker, --table and --commit-seconds need --follow")
    if args.bars and args.offset is not None:
        raise ConfigError("--offset chooses among labels, so it does not go with --bars")
    path = broker.state_file(args)
    count = 0
    with StateReader(path) as state, TableWriter(args.output, inputs=[path]) as out:
        if args.bars:
            frames = state.bar_frames(args.name, args.symbols.split(",") if args.symbols else ())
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
