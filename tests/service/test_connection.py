"""Logins, TLS, WebSockets, and what we rely on inside aiomqtt and paho."""

import asyncio
import datetime
import inspect
import re
import subprocess
import time

import aiomqtt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

import streamlabel as sl
from streamlabel.client.replay import replay
from streamlabel.service.redelivery import Reorderer
from streamlabel.service.settings import ServiceSettings
from streamlabel.wire import mqtt, mqtt_socket
from streamlabel.wire.broker import BrokerSettings, as_broker
from streamlabel.wire.errors import BrokerError, DeniedError
from streamlabel.wire.transport import Message, Session
from tests.brokers import TUNED, Mosquitto, eventually, free_port, program
from tests.markets import random_bars
from tests.service.helpers import (
    Served,
    assert_right,
    expected_labels,
    service,
    streamlabel,
    whole_log,
)

SECRET = "s3cr/t@#word"
QUOTED = "s3cr%2Ft%40%23word"


def certificate(folder, name):
    """Self-signed, so that it is its own authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    pem, path = serialization.Encoding.PEM, folder / f"{name}.crt"
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.with_suffix(".key").write_bytes(private)
    return path


async def assert_labels_flow(folder, **settings):
    # Debian's Mosquitto writes to a WebSocket at only 40 kB a second.
    size = 80 if settings["broker"].startswith("ws") else 1500
    bars, broker = random_bars(22, size), BrokerSettings(**settings)
    async with service(settings["broker"], folder, sl.Config(), **settings):
        await replay(bars, broker)
        assert_right(await whole_log(broker), expected_labels(bars, sl.Config()))


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
async def test_either_version_resumes_its_session_at_once(mosquitto, tmp_path, protocol, caplog):
    caplog.set_level("INFO", "streamlabel")
    async with service(mosquitto.url, tmp_path, sl.Config(), protocol=protocol):
        pass
    await assert_labels_flow(tmp_path, broker=mosquitto.url, protocol=protocol)
    assert f"as streamlabel-main (p{5 if protocol == '5' else 2}, c0" in mosquitto.log.read_text()
    assert "resent" not in caplog.text and "forgotten" not in caplog.text


@pytest.mark.parametrize("scheme", ["ws", "wss", "mqtts"])
@pytest.mark.slow
async def test_websockets_and_tls(tmp_path, scheme):
    server, port = certificate(tmp_path, "localhost"), free_port()
    lines = [f"listener {port} 127.0.0.1", *["protocol websockets"] * scheme.startswith("ws")]
    settings = {"broker": f"{scheme}://localhost:{port}"}
    if scheme != "ws":
        lines += [f"certfile {server}", f"keyfile {server.with_suffix('.key')}"]
        settings["ca_file"] = server
    with Mosquitto(tmp_path, *lines):
        await assert_labels_flow(tmp_path, **settings)


async def test_tls_verifies_both_sides(tmp_path):
    server, client, port = (
        certificate(tmp_path, "localhost"),
        certificate(tmp_path, "me"),
        free_port(),
    )
    lines = [f"listener {port} 127.0.0.1", f"certfile {server}", f"cafile {client}"]
    lines += [f"keyfile {server.with_suffix('.key')}", "require_certificate true"]
    good = {"broker": f"mqtts://localhost:{port}", "ca_file": server, "cert_file": client}
    good["key_file"] = client.with_suffix(".key")
    with Mosquitto(tmp_path, *lines):
        await assert_labels_flow(tmp_path, **good)
        for change, error, words in [
            ({"ca_file": None}, DeniedError, "certificate verify failed"),
            ({"broker": f"mqtts://127.0.0.1:{port}"}, DeniedError, "mismatch"),
            ({"cert_file": None, "key_file": None}, BrokerError, "cannot connect"),
            ({"ca_file": tmp_path / "absent"}, sl.ConfigError, "absent"),
        ]:
            with pytest.raises(error, match=words):
                async with mqtt.connect(BrokerSettings(**good | change)):
                    pass


@pytest.mark.slow
async def test_passwords_work_and_are_never_shown(tmp_path):
    users, secret = tmp_path / "users", tmp_path / "secret"
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", users, "quant", SECRET], check=True)
    secret.write_text(SECRET + "\r\n")
    (wide := tmp_path / "wide").write_text(SECRET, encoding="utf-16")
    with Mosquitto(tmp_path, "allow_anonymous false", f"password_file {users}") as broker:
        in_url = broker.url.replace("//", f"//quant:{QUOTED}@")
        async with Served(in_url, tmp_path) as served:
            login = "status", "--broker", broker.url, "--username", "quant"
            runs = [
                streamlabel(*login, "--password-file", secret),
                streamlabel(*login, "--json", env={**served.env, "STREAMLABEL_PASSWORD": SECRET}),
                streamlabel("tail", "--broker", in_url.replace("quant", "nobody")),
                streamlabel("status", "--broker", in_url.replace(QUOTED, SECRET)),
                streamlabel("tail", in_url),
                streamlabel(*login, "--password-file", wide),
            ]
            with pytest.raises(DeniedError, match="Not authorized"):
                async with service(broker.url, tmp_path / "other"):
                    pass
            broker.kill()
            await eventually(lambda: "trying again" in served.output)
    assert [run.returncode for run in runs] == [0, 0, 1, 1, 2, 1]
    assert runs[5].stderr.endswith("as UTF-8\n")
    assert "Not authorized" in runs[2].stderr and "percent-encode" in runs[3].stderr
    shown = [served.output, repr(ServiceSettings(broker=in_url, password=SECRET))]
    assert "s3cr" not in "".join(shown + [run.stdout + run.stderr for run in runs])
    assert not any(b"s3cr" in path.read_bytes() for path in tmp_path.glob("state.db*"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"broker": "localhost:1883"}, "broker: must be a URL"),
        ({"ca_file": "ca.pem"}, "need an mqtts://"),
        ({"password": "x"}, "needs a username"),
        ({"labels_topic": "bars/{symbol}"}, "labels_topic"),
        ({"labels_topic": "labels/{ticker}"}, "labels_topic"),
        ({"instance": "a/b"}, "instance"),
        ({"trade_bars": "renko:5"}, "trade_bars"),
        ({"max_symbol": 5}, "did you mean 'max_symbols'"),
    ],
)
def test_impossible_settings_are_named(settings, words):
    with pytest.raises(sl.ConfigError, match=words):
        ServiceSettings(**settings)


async def test_every_protected_name_that_we_use_exists():
    source = inspect.getsource(mqtt) + inspect.getsource(mqtt_socket)
    theirs = aiomqtt.Client("localhost")
    for name in re.findall(r"paho\.(_\w+)", source):
        assert hasattr(theirs._client, name), name
    ours = {"_on_closed", "_on_ended"}
    hooks = set(re.findall(r"def (_on_\w+|_client_connect)", source)) - ours
    used = ("_client", "_loop", "_connected", "_disconnected", "_pending_subscribes")
    for name in (*hooks, *used, "_misc_task", "_misc_loop", "_wait_for"):
        assert hasattr(theirs, name), name


async def test_a_cancellation_is_never_lost_while_connecting(tmp_path):
    async def stay(broker):
        async with mqtt.connect(broker):
            await asyncio.Event().wait()

    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        for turns in [*range(12)] * 3:
            task = asyncio.create_task(stay(as_broker(broker.url)))
            for _ in range(turns):
                await asyncio.sleep(0)
                time.sleep(0.002)  # so that each turn of the loop takes one step of the handshake
            task.cancel()
            await asyncio.wait([task], timeout=10)
            assert task.cancelled()


@pytest.mark.parametrize("qos", [0, 1, 2])
async def test_a_message_with_properties_is_read_whole(mosquitto, qos):
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("trace", "x" * 300)
    settings = as_broker(mosquitto.url)
    sender = aiomqtt.Client("127.0.0.1", mosquitto.port, protocol=aiomqtt.ProtocolVersion.V5)
    found = []
    async with mqtt.connect(settings) as link, sender:
        await link.subscribe(["bars/#"], qos=1)
        for payload in (b"[1]", b""):
            await sender.publish("bars/É", payload, qos, properties=properties)
        await eventually(lambda: found.extend(link.take()) or len(found) == 2)
    assert [(one.topic, one.payload) for one in found] == [("bars/É", b"[1]"), ("bars/É", b"")]
    assert all(bool(one.packet) == bool(qos) for one in found)


async def test_input_that_nobody_takes_waits_at_the_broker_and_comes_again(tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "INBOX_BYTES", 100_000)
    session, payload = Session("slow", "will", b"", version5=True), b"x" * 10_000

    async def receive(link, count):
        found = []
        while len(found) < count:
            await link.wait(1)
            found += link.take()
        return found

    with Mosquitto(tmp_path, *TUNED) as broker:
        settings = as_broker(broker.url)
        async with mqtt.connect(settings, session) as slow, mqtt.connect(settings) as sender:
            await slow.subscribe(["bars/#"], qos=1)
            answers = []
            for number in range(800):
                sender.publish(f"bars/{number}", payload)
            await eventually(lambda: answers.extend(sender.take_answers()) or len(answers) == 800)
            await eventually(lambda: not slow._reading)
            first = slow.take()
            assert len(first) < 200
            messages = first + await receive(slow, 800 - len(first))
            assert [m.topic for m in messages] == [f"bars/{number}" for number in range(800)]
            slow.acknowledge(messages[:790])
            slow.publish("after/the/acknowledgements", b"")
            await eventually(slow.take_answers)
        async with mqtt.connect(settings, session) as again, asyncio.timeout(60):
            rest = await receive(again, 10)
    assert [(m.packet, m.redelivered) for m in rest] == [(m.packet, True) for m in messages[790:]]


@pytest.mark.slow
async def test_an_idle_connection_stays_alive(mosquitto, monkeypatch):
    monkeypatch.setattr(mqtt, "KEEPALIVE", 2)
    mosquitto.stop()
    mosquitto.configure("log_type all")
    mosquitto.start()
    async with mqtt.connect(as_broker(mosquitto.url)) as link:
        await eventually(lambda: mosquitto.log.read_text().count("Sending PINGRESP") >= 2)
        await link.wait(0)


def test_late_redeliveries_go_first_in_their_own_order():
    def sent(packet, redelivered=False, topic="bars"):
        return Message(topic, b"%d" % packet, packet, redelivered)

    reorderer = Reorderer(10, lambda message: message.topic == "bars")
    numbered = sent(4, topic="numbered")
    assert reorderer.pass_on([sent(2), sent(3), numbered], now=1) == [numbered]
    assert reorderer.pass_on([sent(1, True), sent(2, True), sent(65535, True)], now=9) == []
    assert [message.packet for message in reorderer.pass_on([sent(5)], now=10)] == [
        65535,
        1,
        2,
        3,
        5,
    ]
