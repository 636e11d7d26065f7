import shlex

import pandas as pd

from streamlabel.cli.main import main
from tests.test_project import blocks, prices  # noqa: F401


def test_the_examples_run(prices):  # noqa: F811
    scope = {}
    exec("\n".join(blocks("docs/research.md", "python")), scope)
    assert scope["paths"].shape == (5, len(scope["labels"]))
    assert len(scope["sample"]) == 200
    (command,) = blocks("docs/research.md", "sh")
    assert main(shlex.split(command)[1:]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("grid.csv"), scope["grid"], check_dtype=False)
