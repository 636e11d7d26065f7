"""Real brokers on free loopback ports, and waiting on conditions."""

import asyncio
import getpass
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from streamlabel.service.embedded import embedded_broker
from streamlabel.wire.access import free_port

__all__ = [
    "TUNED",
    "Mosquitto",
    "Nats",
    "RabbitMq",
    "embedded_broker",
    "eventually",
    "free_port",
    "wait_for",
]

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
        self.environment = {}
        folder.mkdir(parents=True, exist_ok=True)
        self.config = folder / f"broker-{self.port}.conf"
        self.log = self.config.with_suffix(".log")

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command(), stdout=log, stderr=log, env=os.environ | self.environment
            )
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


class RabbitMq(Broker):
    """RabbitMQ with its MQTT plugin. It takes seconds to start, so its tests are slow ones."""

    def __init__(self, folder):
        super().__init__(folder)
        self.config.write_text(
            f"listeners.tcp = none\nmqtt.listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
        )
        (folder / "plugins").write_text("[rabbitmq_mqtt].")
        self._mapper = None
        self.environment = {
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(free_port()),
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONFIG_FILE": str(self.config),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "absent"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "logs"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
        }

    def command(self):
        # Debian's own wrapper would change the user, and write under /var.
        debian = "/usr/lib/rabbitmq/bin/rabbitmq-server"
        return [debian if os.path.exists(debian) else program("rabbitmq-server")]

    def start(self):
        # Left to itself, Erlang starts a port mapper that outlives the test.
        self._mapper = subprocess.Popen([program("epmd")], env=os.environ | self.environment)
        wait_for(lambda: is_listening(int(self.environment["ERL_EPMD_PORT"])))
        return super().start()

    def stop(self, how=signal.SIGTERM):
        if self.process is not None and self.process.poll() is None:
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.send_signal(how)
        super().stop(how)
        self._mapper.kill()
        self._mapper.wait()
