"""How long `streamlabel report` takes, how large its page is, and how soon a browser shows it."""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.inputs import walk
from benchmarks.tables import duration, table

CASES = ((1, 2_520), (1, 1_000_000), (500, 2_520))


def write(bars: Path, page: Path) -> float:
    """The whole command, from start-up to the written page."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "streamlabel", "report", str(bars), "-o", str(page)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def view(page: Path) -> list[str]:
    """The time to open the page, and then to draw all of a symbol's bars."""
    program = shutil.which("chromium")
    if program is None:
        return ["no chromium"] * 2
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page()
        began = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("body.ready", timeout=120_000)
        opened = time.perf_counter()
        tab.dispatch_event("#zoom-all", "click")
        tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return [duration(opened - began), duration(time.perf_counter() - opened)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the bars, and one run")
    quick, rows = parser.parse_args().quick, []
    with TemporaryDirectory() as folder:
        bars, page = Path(folder, "bars.csv"), Path(folder, "report.html")
        for symbols, size in CASES:
            size //= 10 if quick else 1
            # Prices with all their digits compress worst.
            market = walk(symbols, size, ranges=True, fat_tails=True, uneven=True)
            market.long_frame().to_csv(bars, index=False)
            if not rows:
                write(bars, page)  # may compile
            seconds = min(write(bars, page) for _ in range(1 if quick else 3))
            megabytes = f"{page.stat().st_size / 1e6:.1f} MB"
            rows.append([symbols, f"{symbols * size:,}", duration(seconds), megabytes, *view(page)])
    header = ["symbols", "bars", "CSV to page", "page", "opens in Chromium", "zooms to all bars"]
    print(table(header, rows))


if __name__ == "__main__":
    main()
