"""Loads a function that the user names on the command line, as `module:function`."""

import os
import pkgutil
import re
import sys
from collections.abc import Callable
from typing import Any

from streamlabel.errors import ConfigError


def names_function(text: str) -> bool:
    return re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", text) is not None


def load_function(setting: str, name: str) -> Callable[..., Any]:
    # As under `python -m`, whereas an installed command does not look in the working folder.
    sys.path.append(os.getcwd())
    try:
        function: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise ConfigError(f"{setting}: cannot load {name}: {error}") from None
    if not callable(function):
        raise ConfigError(f"{setting}: {name} must be a function")
    return function
