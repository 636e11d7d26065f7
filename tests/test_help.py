import re
from argparse import ArgumentParser
from importlib import import_module

import pytest

from streamlabel.cli.help import EVERYDAY
from streamlabel.cli.main import COMMANDS, main


@pytest.fixture
def shown(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def show(*words):
        with pytest.raises(SystemExit, match="0"):
            main(words)
        return capsys.readouterr().out

    return show


def flags(text):
    return set(re.findall(r"^  (?:-\w.*?, )?(--[\w-]+)", text, re.M))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_short_and_help_all_has_every_flag(command, shown):
    plain = ArgumentParser()
    import_module(f"streamlabel.cli.{command}").add_arguments(plain)
    every = flags(plain.format_help()) | {"--help-all"}
    short = shown(command, "--help")
    assert len(short.splitlines()) <= 64
    assert flags(short) >= (every & EVERYDAY) | {"--help-all"}
    assert flags(shown(command, "--help-all")) == every


def test_each_everyday_flag_exists(shown):
    assert flags(shown("run", "--help")) >= EVERYDAY
