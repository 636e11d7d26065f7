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


WITHOUT_PRIVATE_NAMES = """
import numba
from streamlabel.kernel.runtime import shortcuts
shortcuts._compile_for_linking = shortcuts._prebuilt_name = lambda *_: numba.gone
from streamlabel.kernel.runtime.jit import brief, routine

@routine
def double(number):
    return 2 * number

@brief
def quadruple(number):
    return double(double(number))

print(quadruple(3))
"""


def test_it_compiles_all_the_same_if_numbas_private_names_move():
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_PRIVATE_NAMES], text=True)
    assert printed.split() == ["12"]
