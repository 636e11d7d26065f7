"""The compiled kernel on disk, and the shortcuts that lean on numba's private names."""

import subprocess
import sys
from importlib import import_module

import pytest

import streamlabel as sl
from streamlabel.kernel.runtime import cache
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
shortcuts._compile_for_linking = shortcuts.processor = lambda *_: numba.gone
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


SMALL_KERNEL = """
from streamlabel.kernel.runtime.jit import compiled

@compiled
def scale(number):
    return {} * number
"""
DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "a bit of the code": lambda data: flip(data, data.index(b"\x7fELF") + 80),
    "a bit of the header": lambda data: flip(data, 5),
}


def flip(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Defines a function anew, as a process does. Says whether it was loaded, and from where."""
    monkeypatch.setattr(cache, "PREBUILT", tmp_path / "prebuilt")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    cache.PREBUILT.mkdir()

    def start(factor=3):
        (tmp_path / "small_kernel.py").write_text(SMALL_KERNEL.format(factor))
        monkeypatch.delitem(sys.modules, "small_kernel", raising=False)
        scale = import_module("small_kernel").scale
        assert scale(5) == 5 * factor
        return bool(scale.stats.cache_hits), cache.cached_file(scale, *scale.signatures)

    return start


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("place", ["prebuilt", "cache"])
def test_damaged_machine_code_is_compiled_afresh_and_once(start, place, damage):
    _, file = start()
    if place == "prebuilt":
        file = file.rename(cache.PREBUILT / file.name)
    assert start()[0]
    file.write_bytes(damage(file.read_bytes()))
    assert [start()[0], start()[0]] == [False, True]


def test_a_change_to_a_functions_own_file_is_compiled(start):
    assert [start(3)[0], start(4)[0], start(4)[0]] == [False, False, True]


def test_a_cache_that_cannot_be_written_is_no_error(start):
    _, file = start()
    file.unlink()
    file.mkdir()
    assert not start()[0]
