"""What documented calls take, return or raise comes from `streamlabel` itself."""

import inspect
import re
import runpy
from importlib import import_module

import pytest

import streamlabel as sl
from tests.test_project import PAGES, ROOT

RELEASED = {
    "client.publisher": ["Publisher"],
    "client.replay": ["replay"],
    "service.inputs": ["Bar", "Signal", "Trade"],
    "service.settings": ["BrokerSettings", "ServiceSettings"],
}


@pytest.mark.parametrize("name", sl.__all__)
def test_each_has_a_docstring_of_its_own(name):
    assert getattr(sl, name).__doc__


def test_the_manual_uses_no_other():
    used = {name for page in PAGES for name in re.findall(r"\bsl\.(\w+)", page.read_text())}
    assert used <= set(sl.__all__)


def test_the_reference_is_current():
    script = runpy.run_path(ROOT / "docs/make_reference.py")
    is_current = script["page"]() == script["PAGE"].read_text(encoding="utf-8")
    assert is_current, "docs/reference.md is out of date: run `make reference`"


def test_the_reference_has_all_that_the_manual_imports():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    imports = re.findall(r"^from streamlabel(\S*) import (.*)", manual, re.M)
    used = {f"{path}.{name}"[1:] for path, names in imports for name in names.split(", ")}
    assert len(used) > 5
    assert used <= set(re.findall(r"^### (.*)", reference, re.M))


def test_the_paths_that_the_first_release_showed_lead_to_the_same():
    for module, names in RELEASED.items():
        for name in names:
            assert getattr(import_module(f"streamlabel.{module}"), name) is getattr(sl, name)


def test_keywords_can_be_completed_and_reprs_hide_secrets():
    assert {"broker", "ca_file"} <= inspect.signature(sl.BrokerSettings).parameters.keys()
    assert {"time", "side"} <= inspect.signature(sl.Signal).parameters.keys()
    broker = sl.BrokerSettings(broker="mqtt://me:secret@host", instance="eu")
    assert repr(broker) == "BrokerSettings(broker='mqtt://host:1883', instance='eu')"
    assert "mqtt://host:1883" in repr(sl.Publisher(broker))
