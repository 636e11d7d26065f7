"""The flags and progress display of every command that reads files of bars."""

import argparse
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from streamlabel.cli.options import add_flags, load_configs
from streamlabel.errors import ConfigError
from streamlabel.files.options import ReadOptions
from streamlabel.user_code import load_function, names_function

if TYPE_CHECKING:
    import pandas as pd

    from streamlabel.files.bars import History
    from streamlabel.tables.feature_function import FeatureFunction
    from streamlabel.tables.table import Table

T = TypeVar("T")

_FILES_HELP = "CSV, Parquet, Arrow, JSON or xlsx, compressed or not; a folder; - for standard input"


def add_file_arguments(
    parser: argparse.ArgumentParser,
    nargs: str = "+",
    flag: str | None = None,
    without: Collection[str] = (),
) -> None:
    """`args.files`, positional or behind `flag`, and the reading options except `without`."""
    without = {*without, "fields", "session", "returns"}  # the last two are the rules' own flags
    names = [name for name in ReadOptions.model_fields if name not in without]
    add = add_flags(parser, ReadOptions, "reading files", only=set(names) - {"dayfirst"})
    fields = ReadOptions.model_fields
    add("--dayfirst", action=argparse.BooleanOptionalAction, help=fields["dayfirst"].description)
    add("--map", action="append", metavar="FIELD=COLUMN", help=fields["fields"].description)
    if flag:
        add(flag, dest="files", nargs=nargs, metavar="FILE", help=f"earlier bars: {_FILES_HELP}")
    else:
        parser.add_argument("files", nargs=nargs, metavar="FILE", help=_FILES_HELP)
    parser.set_defaults(file_options=names)


def add_signals(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--signals",
        metavar="FILE",
        help="open windows on these alone: a time, a side, and perhaps a symbol and barriers",
    )
    parser.add_argument(
        "--signals-timezone",
        metavar="ZONE",
        help="the zone of the signals' times, if they have none (default: --timezone)",
    )


def split_names(flags: list[str] | None) -> list[str]:
    """The names in a flag that is repeated, lists several with commas, or both."""
    return [name.strip() for flag in flags or () for name in flag.split(",") if name.strip()]


def add_feature_bars(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("feature function").add_argument(
        "--feature-bars",
        type=int,
        metavar="N",
        help="how many bars a function may need, in --features module:function (default: 500)",
    )


def take_feature_function(args: argparse.Namespace) -> "FeatureFunction | None":
    """The function that `--features` names, if it does. The flag then names no columns."""
    names = split_names(args.features)
    if not any(map(names_function, names)):
        if args.feature_bars is not None:
            raise ConfigError("--feature-bars needs --features module:function")
        return None
    if len(names) > 1:
        raise ConfigError("--features takes either columns or one module:function")

    from streamlabel.tables.feature_function import FEATURE_BARS, FeatureFunction

    args.features = None
    count = FEATURE_BARS if args.feature_bars is None else args.feature_bars
    return FeatureFunction(load_function("features", names[0]), count)


def open_history(args: argparse.Namespace) -> "History":
    from streamlabel.files.bars import History

    given = {name: getattr(args, name) for name in args.file_options}
    options = {name: value for name, value in given.items() if value is not None}
    options["features"] = split_names(options.get("features"))
    if any(map(names_function, options["features"])):
        raise ConfigError("--features: only label, run and learn take a function; name columns")
    pairs = [pair.partition("=") for pair in split_names(args.map)]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigError("--map takes FIELD=COLUMN, such as --map time=DATA,close=FECHAMENTO")
    fields = {field: column or None for field, _, column in pairs}
    if options.get("bars"):
        config = load_configs(args)[0]
        options |= {"session": config.session, "returns": config.returns}
    return History(args.files, fields=fields, **options)


@contextmanager
def progress_bar(title: str, shown: bool = True) -> Iterator[Callable[[float], None]]:
    """A function to tell the share done. It draws on a terminal, once the work proves slow."""
    if not (shown and sys.stderr.isatty()):
        yield lambda share: None
        return
    from tqdm import tqdm

    shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    with tqdm(desc=title, total=1000, bar_format=shape, delay=0.5, leave=False, miniters=0) as bar:

        def show(share: float) -> None:
            bar.update(int(1000 * min(share, 1)) - bar.n)

        yield show


def load_bars(args: argparse.Namespace) -> "pd.DataFrame":
    with open_history(args) as history:
        return _read(history, history.frame)


def read_whole(history: "History") -> "Table":
    """All the bars, named and cleaned."""
    return _read(history, history.table)


def _read(history: "History", read: Callable[[], T]) -> T:
    """Says on standard error what was read."""
    with progress_bar("reading") as history.on_progress:
        bars = read()
    print(history.summary(), file=sys.stderr)
    return bars


def load_signals(
    args: argparse.Namespace, history: "History", left_out: Collection[str] = ()
) -> Any:
    """The table in `args.signals`, if any, for bars that have been read, less some symbols."""
    from streamlabel.files.signals import read_signal_file

    if not args.signals:
        return None
    file = read_signal_file(args.signals, history.options, args.signals_timezone)
    return file.rows_without(left_out)


def bar_chunks(args: argparse.Namespace) -> Iterator["Table"]:
    """The same bars, in time order and bounded memory. The summary follows the last chunk."""
    with open_history(args) as history:
        chunks = history.in_time_order()
        with progress_bar("reading") as history.on_progress:
            first = next(chunks)
        yield first
        yield from chunks
        print(history.summary(), file=sys.stderr)
