"""Getting into a run, as its user does."""

import json
import re
from pathlib import Path

import aiohttp


def secrets_file(log):
    return Path(re.search(r"its secret is in (\S+)\)", log)[1])


def addresses(log):
    """The broker's and the page's, with their secrets."""
    parts = json.loads(secrets_file(log).read_text())["parts"]
    return parts["broker"]["address"], parts["page"]["address"]


def browser():
    """By default, aiohttp keeps no cookie of a numeric address."""
    return aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))
