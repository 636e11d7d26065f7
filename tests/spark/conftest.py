import os
import shutil

import pytest

from tests.spark.cluster import session


@pytest.fixture(scope="package")
def spark(tmp_path_factory):
    """Two executors of one core each. The zone has daylight saving, which must not matter."""
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java 17 or newer")
    options = {
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.adaptive.enabled": "false",
    }
    with session(tmp_path_factory.mktemp("spark"), workers=2, **options) as started:
        yield started
