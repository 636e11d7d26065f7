"""Files: a clean CSV beside pyarrow's reader, and `streamlabel label` on more than memory holds."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import streamlabel as sl
from benchmarks.environments import DEFAULT_FOLDER, ROOT, Environments
from benchmarks.inputs import MINUTE, in_new_york, walk
from benchmarks.tables import duration, figure, table

#: A child's peak memory starts at its parent's, so it has to report its own.
_MEASURED = """
import re, sys
from streamlabel.cli.main import main
code = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(code)
"""
_SCRIPT = """
import sys, pandas as pd, streamlabel as sl
sl.label(pd.read_{0}(sys.argv[1])).to_{0}(sys.argv[2], index=False)
"""


def bars_frame(symbols: int, rows: int) -> pd.DataFrame:
    bars = walk(symbols, rows // symbols, ranges=True).long_frame()
    bars = bars.round(dict.fromkeys(["open", "high", "low", "close"], 4))
    bars["volume"] = np.random.default_rng(2).integers(1, 10**6, len(bars))
    return bars.astype({"time": "datetime64[s]"})


def best_of(*calls: Callable[[], object], repeats: int = 9) -> list[float]:
    """Taken in turn, so that both see the same machine."""
    best = [np.inf] * len(calls)
    for _ in range(repeats):
        for number, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[number] = min(best[number], time.perf_counter() - start)
    return best


def read_csv(folder: Path, symbols: int, rows: int, grouped: bool) -> list[str]:
    bars, path = bars_frame(symbols, rows), folder / "bars.csv"
    saved = bars.sort_values("symbol", kind="stable") if grouped else bars
    saved.drop(columns=["symbol"] * (symbols == 1)).to_csv(path, index=False)
    if not np.array_equal(sl.read_bars(path).close, bars.close):
        sys.exit("read_bars gave other prices than were written")
    ours, arrow, framed = best_of(
        lambda: sl.read_bars(path),
        lambda: pyarrow.csv.read_csv(path),
        lambda: pyarrow.csv.read_csv(path).to_pandas(),
    )
    shape = (
        f"{symbols} symbols, by {'symbol' if grouped else 'time'}" if symbols > 1 else "1 symbol"
    )
    timings = map(duration, (ours, arrow, framed))
    return [f"{rows:,} bars, {shape}", *timings, f"{ours / arrow:.2f}x", f"{ours / framed:.2f}x"]


def read_folder(folder: Path, files: int, days: int = 2520) -> list[str]:
    """Polars first only joins the files, and then also names and orders the bars as we do."""
    (folder := folder / "daily").mkdir()
    dates = pd.bdate_range("2010-01-01", periods=days).strftime("%Y-%m-%d")
    for symbol, bars in bars_frame(files, files * days).groupby("symbol"):
        pl.from_pandas(bars.drop(columns="symbol").assign(time=dates)).write_csv(
            folder / f"{symbol}.csv"
        )
    scan = partial(pl.scan_csv, folder / "*.csv", try_parse_dates=True)

    def in_order() -> pl.DataFrame:
        return scan(include_file_paths="symbol").sort("time", "symbol").collect()

    if not np.array_equal(sl.read_bars(folder).close, in_order()["close"]):
        sys.exit("read_bars and Polars gave other prices")
    ours, joined, ordered = best_of(
        lambda: sl.read_bars(folder), lambda: scan().collect(), in_order, repeats=5
    )
    timings = map(duration, (ours, joined, ordered))
    work = f"{files} files of {days:,} daily bars"
    return [work, *timings, f"{ours / joined:.2f}x", f"{ours / ordered:.2f}x"]


def label_in_session(folder: Path, rows: int) -> list[str]:
    source, target = folder / "bars.parquet", folder / "labels.parquet"
    in_new_york(rows).long_frame().to_parquet(source, index=False)
    command = [sys.executable, "-m", "streamlabel", "label", source, "-o", target]
    command += ["--columns", "label"]
    run = partial(subprocess.run, check=True, capture_output=True)
    plain, in_session = best_of(
        lambda: run(command), lambda: run([*command, "--session", "XNYS"]), repeats=3
    )
    return [f"{rows:,}", duration(plain), duration(in_session), f"{in_session / plain:.2f}x"]


def write_parquet(path: Path, symbols: int, rows: int) -> None:
    """One million bars, over and over at later times."""
    bars = bars_frame(symbols, min(rows, 10**6))
    length = pd.Timedelta(len(bars) // symbols * MINUTE)
    first = pa.Table.from_pandas(bars, preserve_index=False)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for number in range(rows // len(bars)):
            later = bars.assign(time=bars.time + number * length)
            writer.write_table(pa.Table.from_pandas(later, first.schema, preserve_index=False))


def label_parquet(folder: Path, symbols: int, rows: int) -> list[str]:
    source, target = folder / "bars.parquet", folder / "labels.parquet"
    write_parquet(source, symbols, rows)
    command = [sys.executable, "-c", _MEASURED, "label", str(source), "-o", str(target)]
    start, before = time.perf_counter(), os.times()
    peak = int(subprocess.run(command, check=True, capture_output=True).stdout) * 1024
    seconds, used = time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])
    labels = pyarrow.parquet.read_metadata(target).num_rows
    if not 0.9 * rows < labels < rows:
        sys.exit(f"{rows:,} bars gave {labels:,} labels")
    target.unlink()
    timings = map(duration, (seconds, used, seconds / rows))
    return [f"{rows:,}", str(symbols), *timings, f"{figure(peak / 1e6)} MB"]


def label_beside_scripts(folder: Path, rows: int, suffix: str, peer_python: str) -> list[str]:
    """Whole processes, from their start to the written file."""
    source, target = folder / f"bars.{suffix}", folder / f"labels.{suffix}"
    bars = bars_frame(500, rows).astype({"symbol": str})
    getattr(bars, f"to_{suffix}")(source, index=False)
    paths = [str(source), str(target)]
    commands = [
        [sys.executable, "-m", "streamlabel", "label", paths[0], "-o", paths[1]],
        [sys.executable, "-c", _SCRIPT.format(suffix), *paths],
        # -P, or else its neighbour ml4t.py would stand in for the library.
        [peer_python, "-P", str(ROOT / "benchmarks/sides/ml4t_files.py"), *paths],
    ]

    def run(command: list[str]) -> None:
        target.unlink(missing_ok=True)
        subprocess.run(command, check=True, capture_output=True)

    ours, peer = best_of(partial(run, commands[0]), partial(run, commands[2]), repeats=3)
    # pandas takes a minute to write the CSV.
    (script,) = best_of(partial(run, commands[1]), repeats=1 if suffix == "csv" else 3)
    timings = map(duration, (ours, script, peer))
    return [f"{rows:,}, {suffix}", *timings, f"{script / ours:.1f}x", f"{peer / ours:.1f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the bars")
    args = parser.parse_args()
    scale = 10**5 if args.quick else 10**6
    peer_python = Environments(DEFAULT_FOLDER).python("ml4t")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shapes = [(1, 2 * scale, False), (500, 2 * scale, False), (500, 2 * scale, True)]
        header = ["clean CSV", "`read_bars`", "pyarrow", "pyarrow to pandas"]
        rows = [read_csv(folder, *shape) for shape in [*shapes, (1, 5000, False)]]
        print(table([*header, "over pyarrow", "over pyarrow to pandas"], rows), end="\n\n")
        header = ["folder of CSV", "`read_bars`", "Polars", "Polars, with symbols and in order"]
        header += ["over Polars", "over Polars in order"]
        print(table(header, [read_folder(folder, 400 * scale // 10**6)]), end="\n\n")
        label_parquet(folder, 1, 10**5)  # compiles, if need be
        header = ["bars, `--columns label`", "without a session", "`--session XNYS`", "ratio"]
        print(table(header, [label_in_session(folder, scale // 2)]), end="\n\n")
        header = ["bars of 500 symbols", "`streamlabel label`", "pandas and `sl.label`"]
        header += ["Polars and ml4t-engineer", "over the script", "over the peer"]
        rows = [label_beside_scripts(folder, 5 * scale, s, peer_python) for s in ("parquet", "csv")]
        print(table(header, rows), end="\n\n")
        header = ["bars, Parquet to Parquet", "symbols", "time", "CPU", "a bar", "peak memory"]
        sizes = [(symbols, count * scale) for symbols in (1, 500) for count in (5, 50)]
        print(table(header, [label_parquet(folder, *size) for size in sizes]))


if __name__ == "__main__":
    main()
