"""The compiled kernel on disk, and the shortcuts that lean on numba's private names."""

import subprocess
import sys

import streamlabel as sl
from tests.markets import closes

NEW_PROCESS = """
import sys, pandas, streamlabel as sl
from streamlabel.kernel import many_bars
labels = sl.label(pandas.Series([100.0, 90.0]), volatility=0.01)
print(len(labels), len(many_bars.run.stats.cache_hits), "numba.np.arraymath" in sys.modules)
"""


def test_a_new_process_loads_the_kernel_without_the_compiler():
    sl.label(closes(1, 2))
    printed = subprocess.check_output([sys.executable, "-c", NEW_PROCESS], text=True)
    assert printed.split() == ["1", "1", "False"]
