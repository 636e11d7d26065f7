"""Damaged files give labels or our error. `python -m tests.files.test_fuzz 600` runs longer."""

import contextlib
import io
import itertools
import json
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path

import pytest

from streamlabel.cli.main import main
from tests.files.test_untidy import REF, UNTIDY

CELLS = [
    *["", "0", "-1", "1e999", "nan", "9" * 30, "1,000.5", "null", "true", "[]", "{}", "[1]", '"'],
    *["\0", "\n", "\r", ",", ";", "\t", " ", "\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT ONE}"],
    *["0001-01-01", "9999-12-31", "2024-02-30", "01/02/03", "24:00", "2262-04-11T23:47:16+99:99"],
    *["close", "time", "symbol", "split", "side", "seq", "horizon", "final", "PRC", "adj close"],
    *["series", "volatility", "date", "price", "CFACPR", "1:0", "5min", "1677-09-22", "clock"],
]
FLAGS = [
    *[[]] * 6,
    *[["--bars", "time:1D", "--timezone", "Asia/Tokyo"], ["--bars", "volume:2"], ["--dayfirst"]],
    *[["--timezone", "America/New_York"], ["--date-format", "%d%m%y"], ["--decimal", ","]],
    *[["--no-adjust"], ["--features", "2"], ["--map", "close=3"], ["--returns", "difference"]],
    *[["--unresolved", "--complete"], ["--map", "symbol=2,time=1"], ["--horizon", "2D"]],
]
TICKS = REF.assign(ticker="A", window_start=REF.date.astype("datetime64[ns]").astype("int64"))
SAMPLES = [
    *(path.read_bytes() for path in sorted(UNTIDY.iterdir())),
    *(
        REF.to_json(orient=orient, date_format="iso").encode()
        for orient in ("columns", "index", "split", "table", "records")
    ),
    REF.to_json(orient="records", lines=True, date_format="iso").encode(),
    REF.to_parquet(),
    REF.to_csv(header=False, index=False, sep=";", decimal=",", date_format="%d.%m.%Y").encode(),
    REF.assign(side=1, split=1, seq=range(5), horizon="2", final=False).to_csv().encode(),
    REF.assign(symbol="A").pivot(index="date", columns="symbol").to_csv().encode(),
    TICKS.drop(columns="date").assign(transactions=1).to_csv(index=False).encode(),
]
BESIDE = {
    "--actions": b"symbol,date,split,dividend\nreference,2024-03-14,3:2,\nKO,2024-03-18,,0.1\n",
    "--signals": b"time,side,horizon,stop_price,p\n2024-03-13,buy,2,49,0.7\n2024-03-14,-1,2D,,1\n",
}


def damaged(data, choose):
    if data.startswith(b"PK") and choose.random() < 0.8:
        with (
            zipfile.ZipFile(io.BytesIO(data)) as old,
            zipfile.ZipFile(new := io.BytesIO(), "w") as out,
        ):
            victim = choose.choice(old.namelist())
            for name in old.namelist():
                out.writestr(
                    name, damaged(old.read(name), choose) if name == victim else old.read(name)
                )
        return new.getvalue()
    for _ in range(choose.randint(1, 3)):
        parts = re.split(choose.choice([rb"(\n)", rb'([,;\n"])', rb"(\W)"]), data)
        at, other = choose.choices(range(len(parts)), k=2)
        cell = choose.choice(CELLS)
        parts[at] = choose.choice(
            [
                *[b"", parts[other], parts[at] + parts[other], choose.randbytes(4)],
                *[cell.encode(), cell.encode(), json.dumps(cell).encode()],
            ]
        )
        data = b"".join(parts[: choose.choice([at + 1, *[None] * 9])])
    return data


def run_case(seed, folder):
    choose = random.Random(seed)
    path = folder / "EQ130324.csv"
    words = ["label", str(path)]
    if choose.random() < 0.2:
        flag = choose.choice(list(BESIDE))
        path.write_bytes(damaged(BESIDE[flag], choose))
        words[1:1] = [str(UNTIDY / "reference.csv"), flag]
    else:
        path.write_bytes(damaged(choose.choice(SAMPLES), choose))
    output = folder / choose.choice(["out.csv", "out.parquet"])
    words += ["-o", str(output), "--volatility", "0.01", *choose.choice(FLAGS)]
    with contextlib.redirect_stderr(io.StringIO()) as said:
        code = main(words)
    assert said.getvalue().startswith({0: "read ", 1: "streamlabel label: "}[code])
    return code


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("first", [0, 100])
def test_no_damage_ends_in_a_traceback(tmp_path, first):
    assert {run_case(seed, tmp_path) for seed in range(first, first + 100)} == {0, 1}


if __name__ == "__main__":
    end = time.monotonic() + float(sys.argv[1])
    seen = set()
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as name:
        for count, seed in enumerate(itertools.count(random.randrange(10**9))):
            if time.monotonic() > end:
                print(count, "cases")
                break
            try:
                run_case(seed, Path(name))
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                place = [f"{f.filename}:{f.lineno}" for f in frames if "streamlabel" in f.filename]
                if (key := (type(error), *place[-1:])) not in seen:
                    seen.add(key)
                    print(seed, f"{error!r:.200}", *place[-2:], flush=True)
    sys.exit(bool(seen))
