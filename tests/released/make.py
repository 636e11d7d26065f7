"""Writes samples with the code of a release: 0.1.0 is commit 5772d1d, and 0.2.0 is 7df902b.

    python tests/released/make.py CHECKOUT [labelers builders learners services spark ...]

A sample stands for files that users have. Add new ones, but never write one again with later code.
"""

import os
import sys
import tomllib
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    checkout = Path(sys.argv[1]).resolve()
    here = Path(__file__).resolve().parent
    # The package and the tests' servers come from the checkout, in child processes too.
    sys.path[0] = os.environ["PYTHONPATH"] = str(checkout)
    import_module("tests").__path__.append(str(here.parent))
    import_module("tests.released").__path__[:] = [str(here)]
    os.chdir(checkout)

    version = tomllib.loads(Path("pyproject.toml").read_text())["project"]["version"]
    major, minor, _ = version.split(".")
    makers = import_module(f"tests.released.makers_{major}_{minor}").MAKERS
    for kind in sys.argv[2:] or makers:
        makers[kind]()
