"""The hardware and versions behind a set of figures."""

import os
import platform
import re
import subprocess
from pathlib import Path

from benchmarks.environments import PEERS, Environments
from benchmarks.tables import table

_VERSIONS = """
import platform, sys
from importlib.metadata import distributions
installed = {package.name: package.version for package in distributions()}
found = [f"{name} {installed[name]}" for name in sys.argv[1:] if name in installed]
print(", ".join([*found, f"Python {platform.python_version()}"]))
"""


def describe(environments: Environments) -> str:
    cpu_info = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else []
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    processor = models[0] if models else platform.machine()
    rows = [("hardware", f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB")]
    rows.append(("system", f"{platform.system()} {platform.machine()}"))
    for side in ("ours", *(side for side in PEERS if side in environments.used)):
        name = PEERS[side].name if side in PEERS else "streamlabel"
        packages = name, "numba", "numpy", "polars" if side == "ml4t" else "pandas"
        command = [environments.python(side), "-c", _VERSIONS, *packages]
        rows.append((name, subprocess.check_output(command, text=True).strip()))
    return table(("part", "what ran"), rows)
