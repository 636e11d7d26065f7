"""Who gets into `streamlabel run`, and where its secrets go."""

import asyncio
import logging
import socket
import sys
from contextlib import asynccontextmanager
from urllib.parse import urljoin, urlsplit

import aiomqtt
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.pipeline import Pipeline, Replay
from streamlabel.service.settings import ServiceSettings
from streamlabel.wire import mqtt
from streamlabel.wire.access import RunAccess, find_login
from streamlabel.wire.broker import as_broker
from streamlabel.wire.errors import BrokerError
from streamlabel.wire.topics import client_id
from tests.brokers import eventually
from tests.feeds.test_command import command
from tests.markets import random_bars
from tests.pipeline.secrets import addresses, browser, secrets_file
from tests.service.helpers import FIXED, bar, plain, take, whole_log

#: At real time, each start sends the next bar and then waits a year.
SLOW = "symbol,time,close\n" + "".join(f"S,{year}-01-01,1\n" for year in range(2015, 2021))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    (tmp_path / "slow.csv").write_text(SLOW)
    return tmp_path / "home/streamlabel"


@asynccontextmanager
async def running(capsys, durable=True):
    """Yields what it has said."""
    said = []
    source = Replay(sl.read_bars("slow.csv"), speed=1)
    pipeline = Pipeline(source, ServiceSettings(), [FIXED], durable, page=True)
    pipeline.on_ready = said.append
    task = asyncio.create_task(pipeline.run())
    try:
        await eventually(lambda: said or (task.done() and task.result()))
        yield capsys.readouterr().err + said[0]
    finally:
        task.cancel()
        await asyncio.wait([task])


def bare(url):
    return str(as_broker(url).address)


def secret(address):
    return urlsplit(address).password or address.partition("token=")[2]


async def send_bars(url, first):
    async with sl.Publisher(url) as publisher:
        await publisher.send(sl.Bar(**bar(n, symbol="A")) for n in range(first, first + 5))


@pytest.mark.slow
async def test_the_broker_lets_in_only_the_secret(capsys, caplog, folder):
    caplog.set_level(logging.DEBUG)
    async with running(capsys) as log:
        broker, page = addresses(log)
        assert secrets_file(log).stat().st_mode & 0o777 == 0o600
        assert folder.stat().st_mode & 0o777 == 0o700
        async with plain(broker, "streamlabel/main/status") as heard:
            for login in "", "streamlabel@", "streamlabel:%C3%A9@", f"streamlabel:{secret(page)}@":
                url = bare(broker).replace("//", f"//{login}")
                with pytest.raises(aiomqtt.MqttError, match="Not authorized"):
                    async with plain(url, identifier=client_id("main")):
                        pass
            # Our own clients need none, and a login for another broker does them no harm.
            await send_bars(bare(broker), 0)
            assert len(await whole_log(bare(broker).replace("127.0.0.1", "a:b@localhost"))) == 3
            assert await asyncio.to_thread(main, ["status", "--broker", bare(broker)]) == 0
        # Those who gave the service's client id did not end its session.
        assert {status["counts"]["connections"] for status in heard.on("streamlabel")} == {1}
    for address in broker, page:
        assert secret(address) not in log + caplog.text + "".join(capsys.readouterr())


async def test_the_page_answers_nothing_without_its_secret(capsys):
    async with running(capsys) as log, browser() as web:
        broker, page = addresses(log)
        paths = "./", "state", "page.js", "plotly.js"
        for path in *paths, "nothing", "state?token=", "./?token=é", f"./?token={secret(broker)}":
            assert (await web.get(urljoin(page, path))).status == 403
        reply = await web.get(page)
        assert "token" not in str(reply.url)
        assert "HttpOnly" in reply.history[0].headers["Set-Cookie"]
        for path in paths:
            assert (await web.head(urljoin(page, path))).status == 200


async def test_a_terminal_is_shown_the_secrets_and_a_run_without_a_state_keeps_none(
    capsys, monkeypatch, folder
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    async with running(capsys, durable=False) as said, browser() as web:
        *_, page, broker = said.split()
        async with plain(broker):
            assert (await web.get(page)).status == 200
    assert [file.name for file in folder.iterdir() if file.name != "lock"] == []


async def test_a_second_run_on_the_state_leaves_the_first_its_secrets(capsys):
    async with running(capsys) as log:
        before = addresses(log)
        with pytest.raises(sl.StateError):
            await Pipeline(Replay(random_bars(0)), ServiceSettings(), [FIXED]).run()
        assert addresses(log) == before


def test_the_secret_is_for_one_port_of_this_host(tmp_path, monkeypatch):
    access = RunAccess(tmp_path / "state.db")
    port, password = access.choose("broker", None)
    with access.listening():
        found = find_login(as_broker(f"mqtt://localhost:{port}"))
        assert found == (("mqtt", "127.0.0.1", port), "streamlabel", password)
        for url in "mqtt://broker.example:{}", "mqtt://[::1]:{}", "ws://127.0.0.1:{}":
            assert find_login(as_broker(url.format(port)))[1:] == (None, None)
        assert find_login(as_broker(f"mqtt://127.0.0.1:{port - 1}"))[1:] == (None, None)
        monkeypatch.setattr(socket, "gethostname", lambda: "shares-our-home")
        assert find_login(as_broker(f"mqtt://127.0.0.1:{port}"))[1:] == (None, None)


async def test_a_home_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(sl.ConfigError, match="set XDG_STATE_HOME"):
        await Pipeline(Replay(random_bars(0)), ServiceSettings(), [FIXED], False).run()


@pytest.mark.slow
async def test_clients_carry_on_after_a_kill_and_tell_no_other_listener_the_secret(tmp_path):
    @asynccontextmanager
    async def run(name):
        words = "run", "slow.csv", "--speed", 1, "--state", "s.db", "--volatility", 0.01
        async with command(tmp_path, name, *words, "--horizon", 2) as process:
            log = tmp_path / f"{name}.err"
            await eventually(lambda: "broker is at" in log.read_text() or process.poll())
            yield addresses(log.read_text())

    async def listen(reader, writer):
        heard.append(await reader.read(1000))
        writer.close()

    heard = []
    async with browser() as web:
        async with run("first") as (broker, page):
            await web.get(page)
            await send_bars(bare(broker), 0)
            labels = sl.subscribe(bare(broker), offset=0)
            assert (await anext(labels)).offset == 0
        async with run("second") as again:
            assert again == (broker, page)
            await send_bars(bare(broker), 5)
            assert [label.offset for label in await take(7, labels)] == list(range(1, 8))
            assert (await web.get(urljoin(page, "state"))).status == 200

    async with await asyncio.start_server(listen, "127.0.0.1", urlsplit(broker).port):
        for url in bare(broker), broker:
            with pytest.raises(BrokerError):
                async with mqtt.connect(as_broker(url)):
                    pass
        assert len(heard) >= 2 and all(b"MQTT" in packet for packet in heard)
        assert secret(broker).encode() not in b"".join(heard)
        async with run("third") as (moved, same):
            assert bare(moved) != bare(broker) and secret(moved) != secret(broker)
            assert same == page
