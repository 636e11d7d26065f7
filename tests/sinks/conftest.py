import secrets

import pytest

from tests.brokers import TUNED, Mosquitto
from tests.sinks.postgres import Postgres
from tests.sinks.targets import Parquet, in_postgres, in_sqlite


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def url(tmp_path):
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        yield broker.url


@pytest.fixture(params=["parquet", "sqlite", "postgresql"])
def target(request, tmp_path):
    if request.param == "parquet":
        return Parquet(tmp_path / "labels")
    if request.param == "sqlite":
        return in_sqlite(tmp_path / "labels.db")
    server = request.getfixturevalue("postgres")
    name = f"test_{secrets.token_hex(4)}"
    in_postgres(server.url()).execute(f"CREATE DATABASE {name}")
    return in_postgres(server.url(name))
