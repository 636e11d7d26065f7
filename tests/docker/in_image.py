"""The built image at work. `.ci/image` builds it and runs these; plain pytest does not."""

import io
import json
import os
import subprocess

import pandas as pd
import pytest

from streamlabel.demo import sample_bars
from tests.brokers import PATIENCE, Mosquitto, free_port, wait_for

BUILDAH = os.environ["STREAMLABEL_TEST_BUILDAH"].split()
KNOWN_ANSWER = {"profit": 532, "stop": 377, "timeout": 116}


def buildah(*words):
    return subprocess.check_output([*BUILDAH, *words], text=True).strip()


class Container:
    """Runs commands as the image's user, with its variables and in its working folder."""

    def __init__(self):
        self.name = buildah("from", "--pull-never", "streamlabel")
        self.config = json.loads(buildah("inspect", self.name))["Docker"]["config"]

    def command(self, words, **variables):
        given = [f"--env=STREAMLABEL_{name.upper()}={text}" for name, text in variables.items()]
        return [*BUILDAH, "run", "--isolation=chroot", *given, self.name, "--", *words]

    def streamlabel(self, *words, text="", **variables):
        command = self.command([*self.config["Entrypoint"], *words], **variables)
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        assert "compiling" not in done.stderr
        return done.stdout

    def is_healthy(self, **variables):
        check = self.command(self.config["Healthcheck"]["Test"][1:], **variables)
        return subprocess.run(check, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def container():
    return Container()


@pytest.fixture
def bars():
    return sample_bars().to_csv(index=False)


def read(text):
    labels = pd.read_csv(io.StringIO(text), dtype=str)
    labels["start"] = pd.to_datetime(labels["start"], utc=True)
    return labels.sort_values("start", ignore_index=True)[["start", "outcome", "label", "ret"]]


def test_it_labels_a_file_and_not_as_root(container, bars):
    subprocess.run(container.command(["sh", "-c", "cat >bars.csv"]), input=bars, text=True)
    labels = read(container.streamlabel("label", "bars.csv"))
    assert labels["outcome"].value_counts().to_dict() == KNOWN_ANSWER
    assert subprocess.check_output(container.command(["id", "-u"])).strip() == b"10001"


def test_its_service_gives_the_same_labels(container, bars, tmp_path):
    with Mosquitto(tmp_path) as broker:
        variables = {"broker": broker.url, "metrics_port": free_port()}
        assert not container.is_healthy(**variables)
        default = container.config["Entrypoint"] + container.config["Cmd"]
        service = subprocess.Popen(container.command(default, **variables))
        try:
            wait_for(lambda: service.poll() is not None or container.is_healthy(**variables))
            container.streamlabel("replay", "-", text=bars, **variables)
            labels = read(container.streamlabel("export"))
        finally:
            service.terminate()
            service.wait(PATIENCE)
    assert labels["outcome"].value_counts().to_dict() == KNOWN_ANSWER
    assert labels.equals(read(container.streamlabel("label", "-", text=bars)))
