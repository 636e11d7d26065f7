"""Real brokers on free loopback ports, and waiting on conditions."""

import asyncio
import getpass
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest

from streamlabel.service.embedded import embedded_broker, free_port

__all__ = ["TUNED", "Mosquitto", "Nats", "embedded_broker", "eventually", "free_port", "wait_for"]

PATIENCE = float(os.environ.get("STREAMLABEL_TEST_PATIENCE", 120))
TUNED = ("max_queued_messages 0", "max_inflight_messages 0", "set_tcp_nodelay true")


def wait_for(condition, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


async def eventually(condition, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)
    return result


def program(name):
    path = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if path is None:
        pytest.skip(f"this needs {name}: install it from Debian or conda-forge")
    return path


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Broker:
    """Runs within `with`. It can be stopped or killed, and started again on the same port."""

    def __init__(self, folder):
        self.folder = folder
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.process = None
        folder.mkdir(parents=True, exist_ok=True)
        self.config = folder / f"broker-{self.port}.conf"
        self.log = self.config.with_suffix(".log")

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log)
        wait_for(lambda: self.process.poll() is not None or is_listening(self.port))
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait(PATIENCE)
            self.process = None

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Mosquitto(Broker):
    """With no `settings`, it has Mosquitto's default limits, and so drops messages under load."""

    def __init__(self, folder, *settings):
        super().__init__(folder)
        self.configure(*settings)

    def configure(self, *settings):
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1"]
        if not any(line.startswith("allow_anonymous") for line in settings):
            lines.append("allow_anonymous true")
        self.config.write_text("\n".join([*lines, *settings, ""]))

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def command(self):
        return [program("mosquitto"), "-c", str(self.config)]


class Nats(Broker):
    """NATS with its MQTT listener, which speaks 3.1.1 and keeps its messages on disk."""

    def __init__(self, folder, ack_wait=30):
        super().__init__(folder)
        self.config.write_text(
            f'server_name: test\nlisten: "127.0.0.1:{free_port()}"\n'
            f'jetstream {{ store_dir: "{folder}" }}\n'
            f'mqtt {{ listen: "127.0.0.1:{self.port}", ack_wait: "{ack_wait}s" }}\n'
        )

    def command(self):
        return [program("nats-server"), "-c", str(self.config)]
