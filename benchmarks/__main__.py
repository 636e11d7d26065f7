"""Time streamlabel beside its peers, and print the figures as Markdown.

Each peer is installed in a virtual environment of its own on first use. Set STREAMLABEL_TEST_DATA
to a folder with aapl_daily.csv and btc_perp_1m.csv to add rows on real bars. The exit status is 1
if answers disagree or a row cannot run; a missed target shows only in its table.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from benchmarks import cases, machine, processes, research, scaling, trading
from benchmarks.agreement import DisagreementError
from benchmarks.environments import DEFAULT_FOLDER, ROOT, BenchmarkError, Environments
from benchmarks.tables import table
from benchmarks.workers import Workers

#: Groups that are programs of their own, in this package.
PROGRAMS = ("files", "service", "live", "soak", "learning", "predictions", "report", "spark")
_NOTES = {"targets": cases.NOTES, "trading": trading.NOTES, "research": research.NOTES}
_TITLES = {
    "targets": "Beside the peers",
    "untuned": "Other inputs",
    "tenfold": "Ten times the size",
    "trading": "Trades and indicators",
    "settings": "What settings cost",
    "research": "Research tools",
    "scaling": "Cost per bar",
    "start": "Start-up",
    "memory": "Peak memory of the process",
}


def _groups(scale: float, data: Path | None) -> dict[str, Iterable[Any]]:
    return {
        "targets": cases.targets(scale),
        "untuned": cases.untuned(scale, data),
        "tenfold": cases.tenfold(scale),
        "trading": trading.comparisons(scale, data),
        "settings": trading.overheads(scale),
        "research": research.comparisons(scale, data),
        "scaling": [*scaling.costs(scale), *research.costs(scale)],
        "start": processes.starts(),
        "memory": processes.peaks(scale),
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "--only", nargs="+", metavar="NAME", help="groups, rows or patterns, as in 'targets/label*'"
    )
    add("--list", action="store_true", help="name the rows and run nothing")
    add("--quick", action="store_true", help="a tenth of each size, and fewer rounds")
    add("--peers", type=Path, default=DEFAULT_FOLDER, help="where the peers are installed")
    add("--peer-python", help="for peers that need a newer Python than this one")
    return parser


def _matches(name: str, pattern: str) -> bool:
    return fnmatch(name, pattern) or name.startswith(f"{pattern}/")


def _run_group(group: str, rows: Sequence[Any], workers: Workers) -> bool:
    """Print the group's table, and return whether every row ran."""
    lines, passed = [], True
    for row in rows:
        try:
            lines.append(row.measure(workers))
        except (BenchmarkError, DisagreementError) as error:
            lines.append([row.key, f"**failed**: {error}"])
            passed = False
        print(f"{group}/{row.key}:", *lines[-1][1:], sep="  ", file=sys.stderr)
    print(f"## {_TITLES[group]}\n\n{table(rows[0].header, lines)}\n", flush=True)
    if group in _NOTES:
        print(f"{_NOTES[group]}\n", flush=True)
    return passed


def _run_program(name: str, quick: bool) -> bool:
    print(f"## {name.capitalize()}\n", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{name}", *["--quick"] * quick]
    status = subprocess.run(command, cwd=ROOT).returncode
    print(f"**failed** with status {status}\n" if status else "", flush=True)
    return not status


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(arguments)
    data = os.environ.get("STREAMLABEL_TEST_DATA")
    groups = _groups(0.1 if args.quick else 1, Path(data) if data else None)
    rows = {f"{group}/{row.key}": row for group in groups for row in groups[group]}
    patterns, names = args.only or ["*"], [*rows, *PROGRAMS]
    for pattern in patterns:
        if not any(_matches(name, pattern) for name in names):
            parser.error(f"--only: nothing is named {pattern!r}; --list gives the names")
    names = [name for name in names if any(_matches(name, pattern) for pattern in patterns)]
    if args.list:
        print(*names, sep="\n")
        return 0

    environments, passed = Environments(args.peers, args.peer_python), True
    with tempfile.TemporaryDirectory() as scratch:
        workers = Workers(environments, Path(scratch), args.quick)
        try:
            for group in groups:
                if chosen := [rows[name] for name in names if _matches(name, group)]:
                    passed &= _run_group(group, chosen, workers)
        finally:
            workers.stop()
    for name in PROGRAMS:
        if name in names:
            passed &= _run_program(name, args.quick)
    print(f"## Hardware and versions\n\n{machine.describe(environments)}")
    if args.quick:
        print("\nThis was a quick run. The targets are meant for the full sizes.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
