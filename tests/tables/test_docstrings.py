"""The examples in the docstrings run, and print what they say."""

import doctest

import pytest

from streamlabel.findings import frames
from streamlabel.tables import batch, labeler


@pytest.mark.parametrize("module", [batch, frames, labeler])
def test_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0
