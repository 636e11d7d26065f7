"""The shipped files, run without containers: only their paths and ports are moved."""

import asyncio
import getpass
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import aiomqtt
import pytest
import yaml

import streamlabel as sl
from streamlabel.wire.broker import BrokerSettings
from tests.brokers import PATIENCE, Broker, eventually, free_port, program
from tests.markets import by_start, random_bars
from tests.service.helpers import assert_right, whole_log

pytestmark = pytest.mark.slow

DOCKER = Path(__file__).parents[2] / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
PASSWORD = "a b:c$d#e'%s\\n"


def instructions(keyword):
    text = (DOCKER / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{keyword} (.*)", text.rpartition("\nFROM ")[2], re.MULTILINE)


def environment(service):
    return {**SERVICES[service]["environment"], "STREAMLABEL_PASSWORD": PASSWORD}


class ShippedBroker(Broker):
    def __init__(self, folder):
        super().__init__(folder)
        for name in ("config", "data", "run"):
            (folder / name).mkdir()
        for source in (DOCKER / "mosquitto").iterdir():
            text = self.moved(source.read_text())
            own = f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1"
            (folder / "config" / source.name).write_text(text.replace("listener 1883", own))
        self.login = BrokerSettings(broker=self.url, username="streamlabel", password=PASSWORD)

    def moved(self, text):
        return text.replace("/mosquitto/", f"{self.folder}/")

    def in_container(self, words):
        path = os.pathsep.join([str(Path(program("mosquitto")).parent), os.environ["PATH"]])
        variables = (f"{name}={self.moved(text)}" for name, text in environment("broker").items())
        words = (str(self.port) if word == "1883" else self.moved(word) for word in words)
        return ["env", f"PATH={path}", *variables, *words]

    def command(self):
        return self.in_container(SERVICES["broker"]["command"])

    def is_healthy(self):
        check = self.in_container(SERVICES["broker"]["healthcheck"]["test"][1:])
        return subprocess.run(check, timeout=PATIENCE).returncode == 0

    def client(self, **options):
        login = {"username": "streamlabel", "password": PASSWORD, **options}
        return aiomqtt.Client("127.0.0.1", self.port, timeout=PATIENCE, **login)


class ShippedService:
    def __init__(self, folder, broker):
        self.folder, self.process = folder, None
        image = dict(line.split("=", 1) for line in instructions("ENV"))
        del image["NUMBA_CACHE_DIR"]  # the tests' own cache spares a compilation
        self.env = {
            **os.environ,
            **image,
            **environment("service"),
            "PATH": str(Path(sys.executable).parent),
            "STREAMLABEL_BROKER": broker.url,
            "STREAMLABEL_CONFIG": str(DOCKER / "streamlabel.toml"),
            "STREAMLABEL_METRICS_PORT": str(free_port()),
        }

    def is_healthy(self):
        check = json.loads(instructions("HEALTHCHECK")[0].partition(" CMD ")[2])
        return subprocess.run(check, env=self.env, capture_output=True).returncode == 0

    async def __aenter__(self):
        command = json.loads(*instructions("ENTRYPOINT")) + json.loads(*instructions("CMD"))
        self.process = subprocess.Popen(command, env=self.env, cwd=self.folder)
        return self

    async def __aexit__(self, *_):
        self.process.terminate()
        try:
            assert await asyncio.to_thread(self.process.wait, PATIENCE) == 0
        finally:
            self.process.kill()


@pytest.fixture
def broker(tmp_path):
    with ShippedBroker(tmp_path / "mosquitto") as started:
        yield started


async def test_bars_sent_while_the_service_is_down_outlast_a_broker_restart(broker, tmp_path):
    service, bars = ShippedService(tmp_path, broker), random_bars(0, size=700)
    assert not service.is_healthy()
    async with service:
        await eventually(service.is_healthy)

    async with broker.client() as feed:  # more than Mosquitto would queue by default
        for bar in bars.assign(time=bars["time"].map(str)).to_dict("records"):
            await feed.publish(f"bars/{bar['symbol']}", json.dumps(bar), qos=1)
    broker.stop()
    broker.start()

    expected = by_start(sl.label(bars))
    async with service, asyncio.timeout(PATIENCE):
        await eventually(service.is_healthy)
        while len(labels := await whole_log(broker.login)) < len(expected):
            await asyncio.sleep(0.1)
        assert_right(labels, expected)
        broker.stop()
        await eventually(lambda: not service.is_healthy())
        assert service.process.poll() is None


def test_the_brokers_health_check_follows_the_broker(broker):
    assert broker.is_healthy()
    broker.stop()
    assert not broker.is_healthy()


@pytest.mark.parametrize("login", [{"username": None, "password": None}, {"password": "a b"}])
async def test_the_broker_wants_the_whole_password(broker, login):
    with pytest.raises(aiomqtt.MqttError, match="Not authorized"):
        async with broker.client(**login):
            pass


def test_nothing_is_open_to_other_machines_or_runs_as_root():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)
    for user in (SERVICES["broker"]["user"], instructions("USER")[-1]):
        assert int(user.partition(":")[0]) > 0


def test_the_state_and_the_compiled_kernel_are_in_the_volume():
    (volume,) = instructions("VOLUME")
    assert f"state:{volume}" in SERVICES["service"]["volumes"]
    assert instructions("WORKDIR") == [volume]
    assert any(line.startswith(f"NUMBA_CACHE_DIR={volume}/") for line in instructions("ENV"))
