"""A worker: it holds one side's jobs, and answers each JSON line of input with one of output."""

import gc
import json
import os
import re
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inputs import Market
from benchmarks.sides.job import Job


class Jobs:
    def __init__(self, side: str) -> None:
        self._side = import_module(f"benchmarks.sides.{side}")
        self._jobs: dict[str, Job] = {}

    def prepare(self, key: str, call: str, market: str, options: dict[str, Any]) -> str:
        job = self._jobs[key] = getattr(self._side, call)(Market.load(market), **options)
        return str(job.note)

    def answer(self, key: str, path: str) -> None:
        job = self._jobs[key]
        job.reset()
        np.savez(path, **job.answer(job.run()))  # type: ignore[arg-type]

    def time(self, key: str, seconds: float) -> float:
        """The fastest of as many runs as start within `seconds`."""
        until = time.perf_counter() + seconds
        best = self._jobs[key].time()
        while time.perf_counter() < until:
            best = min(best, self._jobs[key].time())
        return best

    def peak_memory(self) -> int:
        """In bytes. Not from getrusage, which counts the parent's peak too."""
        status = Path("/proc/self/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024

    def clear(self) -> None:
        self._jobs.clear()
        gc.collect()


def main(side: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some peers print from their kernels
    jobs = Jobs(side)
    gc.freeze()  # so that no side pays for collections that walk its imports
    for line in sys.stdin:
        request, arguments = json.loads(line)
        print(json.dumps(getattr(jobs, request)(*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
