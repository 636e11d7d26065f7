"""Writes the samples with the code of release 0.1.0, commit 5772d1d.

    python tests/released/make.py CHECKOUT [labelers builders learners digests services spark]

A sample stands for files that users have. Add new ones, but never write one again with later code.
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    checkout = str(Path(sys.argv[1]).resolve())
    # The package and the tests' servers come from the checkout, in child processes too.
    sys.path[0] = os.environ["PYTHONPATH"] = checkout
    import tests

    tests.__path__.append(str(Path(__file__).resolve().parent.parent))
    os.chdir(checkout)
    from tests.released.makers import MAKERS

    for kind in sys.argv[2:] or MAKERS:
        MAKERS[kind]()
