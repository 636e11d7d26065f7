"""The tutorial's examples give the output that it shows, in which `...` stands for any text."""

import doctest
import re
import shlex
import subprocess
import sys

import pytest

from tests.test_project import ROOT

STEP = re.compile(r"^```(python|sh|toml)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
STEPS = STEP.findall((ROOT / "docs/tutorial.md").read_text())
# A command with no output shown installs something, or runs until it is stopped.
RUNNABLE = [(language, code, shown) for language, code, shown in STEPS if shown or language != "sh"]
FIRST_FILE = [language for language, _, _ in RUNNABLE].index("toml")
FILE_NAME = re.compile(r"# (\w+\.(?:py|toml))\n")


def run_commands(commands):
    command = f"{shlex.quote(sys.executable)} -m streamlabel"
    script = re.sub("^streamlabel", command, commands, flags=re.M)
    return subprocess.run(["sh", "-ec", script], stderr=subprocess.STDOUT, timeout=300).returncode


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(RUNNABLE[:FIRST_FILE], id="first half"),
        pytest.param(RUNNABLE, id="whole", marks=pytest.mark.slow),
    ],
)
def test_the_output_shown_is_the_output_given(steps, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    monkeypatch.syspath_prepend(tmp_path)
    scope = {}
    for language, code, shown in steps:
        if named := FILE_NAME.match(code):
            (tmp_path / named[1]).write_text(code)
        elif language == "python":
            exec(code, scope)
        else:
            assert run_commands(code) == 0, capfd.readouterr().out
        given = capfd.readouterr().out
        is_same = doctest.OutputChecker().check_output(shown, given, doctest.ELLIPSIS)
        assert is_same, f"{code}\ngives\n\n{given}"
    sys.modules.pop("research", None)
    assert len(scope["labels"]) > 1000
