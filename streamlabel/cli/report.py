"""`streamlabel report`: one HTML page on the labels of files of bars, or of a state file."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from streamlabel.cli.files import (
    add_file_arguments,
    add_signals,
    load_signals,
    open_history,
    read_whole,
    split_names,
)
from streamlabel.cli.options import add_rules, load_config, overrides
from streamlabel.config import Config
from streamlabel.errors import ConfigError, InputError
from streamlabel.files.options import ReadOptions
from streamlabel.saving import replace_file

if TYPE_CHECKING:
    from streamlabel.report.labelled_prices import LabelledPrices


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "FILE may also be a service's state file, which brings its own rules."
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="PAGE",
        help="the page to write (default: report.html)",
    )
    parser.add_argument("--title", help="the page's heading (default: the symbol or file)")
    parser.add_argument("--only", action="append", metavar="SYMBOL", help="report on these alone")
    parser.add_argument(
        "--focus", metavar="TIME", help="open the chart here, and keep every bar near this time"
    )
    add_signals(parser)
    add_file_arguments(parser)
    add_rules(parser)


def run(args: argparse.Namespace) -> int:
    from streamlabel.charts import chart_library
    from streamlabel.report.page import render
    from streamlabel.service.storage.reader import is_state_file

    output = args.output.expanduser()
    # This also keeps a slip of the hand from overwriting the bars or a state file.
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: name the page .html")
    if not output.resolve().parent.is_dir():
        raise InputError(f"{output}: there is no folder {output.parent}")
    chart_library()  # if it is missing, say so before reading for long

    paths = [Path(name).expanduser() for name in args.files]
    if any(is_state_file(path) for path in paths):
        labelled = _from_state(args, paths)
    else:
        labelled = _from_files(args)
    several = len(labelled.prices.symbols) > 1 and len(paths) == 1 and paths[0].exists()
    page = render(
        labelled, args.title or (paths[0].resolve().name if several else None), args.focus
    )
    replace_file(output, page)
    labels = len(labelled.labels["ret"])
    print(f"wrote {output}: {labels:,} labels, {len(page) / 1e6:.1f} MB", file=sys.stderr)
    if labelled.why_no_labels:
        print(f"there are no labels: {labelled.why_no_labels}", file=sys.stderr)
    return 0


def _from_files(args: argparse.Namespace) -> "LabelledPrices":
    from streamlabel.report.calls import BarsOrigin
    from streamlabel.report.labelled_prices import label_prices

    config = load_config(args)
    with open_history(args) as history:
        bars = read_whole(history)
        offsets = None if config.session else history.offsets()
    summary = history.summary()
    only: list[str] = []
    for flag in args.only or ():  # a symbol may have a comma of its own
        only += [flag] if flag in bars.symbols else split_names([flag])
    if absent := set(only).difference(bars.symbols):
        raise InputError(f"there is no symbol {min(absent)!r:.80} to report on")
    chosen = bars.only(only) if only else bars
    signals = load_signals(args, history, set(bars.symbols).difference(chosen.symbols))
    labelled = label_prices(chosen, config, signals=signals, offsets=offsets)

    # The page is made to be passed on, so it does not name the user's folders.
    for path in history.inputs:
        summary = summary.replace(str(path), Path(path).name)
    options = history.options.model_dump(mode="json", exclude_defaults=True)
    if "actions" in options:
        options["actions"] = [_without_folder(name) for name in options["actions"]]
    names = [_without_folder(name) for name in args.files]
    labelled.source = BarsOrigin(names, options, only, page=args.output.stem)
    if args.signals:
        labelled.source.signals = _without_folder(args.signals)
        labelled.source.signals_timezone = args.signals_timezone
    labelled.notes.append(f"R{summary[1:]}.")
    return labelled


def _without_folder(name: str) -> str:
    return Path(os.path.abspath(name)).name


def _from_state(args: argparse.Namespace, paths: list[Path]) -> "LabelledPrices":
    from streamlabel.report.state import read_state

    if len(paths) > 1:
        raise InputError("a state file takes a report of its own: give no other file with it")
    environment, flags = overrides(Config, args)
    if rules := [name for name in flags if name != "name"] + ["signals"] * bool(args.signals):
        raise ConfigError(f"{rules[0]}: a state file's labels are final, and keep their own rules")
    name = {**environment, **flags}.get("name")
    zone = ReadOptions(timezone=args.timezone).timezone
    return read_state(paths[0], name, split_names(args.only), zone)
