"""The alert rules and the systemd unit under configs/, checked by their own programs."""

import re
import shlex
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

import aiohttp
import yaml
from prometheus_client.parser import text_string_to_metric_families

from streamlabel.cli import serve
from streamlabel.learn.catalogue import make_learner
from streamlabel.learn.metrics import LearnerMetrics
from streamlabel.learn.process import LearnerProcess
from streamlabel.service.monitor import monitoring, serving
from tests.brokers import free_port, program
from tests.service.helpers import service

CONFIGS = Path(__file__).parents[2] / "configs"
ALERTS = CONFIGS / "prometheus/alerts.yml"
GROUPS = yaml.safe_load(ALERTS.read_text())["groups"]
RULES = {rule["alert"]: rule for group in GROUPS for rule in group["rules"]}
#: For each alert: a series, its values by the minute that must fire it, and some that must not.
CASES = {
    "Down": ("up", {}, "1x65 0x5", "1x69 0"),
    "Unhealthy": ("streamlabel_healthy", {}, "1x65 0x5", "1x68 0 0"),
    "Restarting": ("process_start_time_seconds", {}, "1x65 2+1x4", "1x65 2x4"),
    "LabelsStuck": ("streamlabel_unpublished", {}, "0x60 10+10x9", "5x70"),
    "SessionLost": ("streamlabel_sessions_lost_total", {}, "0x65 1x4", "1x65 0x4"),
    "Holes": ("streamlabel_censored_total", {"reason": "gap"}, "0x65 9x4", "0x9 9x60"),
    "InputRefused": ("streamlabel_refused_total", {"reason": "bad_bar"}, "0+1x70", "0x59 1x10"),
    "SymbolsWithoutLabels": ("streamlabel_unlabelled_symbols", {}, "1x70", "0x65 1x4"),
    "LearnerBehind": ("streamlabel_learner_catching_up", {}, "1x70", "0x60 1x9"),
    "ModelDrifting": ("streamlabel_learner_drift", {}, "5x70", "3x70"),
    "ModelWorseThanLuck": (
        "streamlabel_learner_verdict",
        {"span": "rolling", "verdict": "worse than luck"},
        "1x70",
        "0x30 1x39",
    ),
}


def check(name, *words):
    done = subprocess.run([program(name), *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def series(name, labels, values):
    pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def test_each_alert_fires_on_its_fault_and_not_on_a_near_miss(tmp_path):
    assert RULES.keys() == {f"Streamlabel{name}" for name in CASES}
    tests = []
    for name, (metric, labels, faulty, sound) in CASES.items():
        rule = RULES[f"Streamlabel{name}"]
        job = {"job": "streamlabel"}
        alert = {
            "exp_labels": job | labels | rule["labels"],
            "exp_annotations": rule["annotations"],
        }
        for values, alerts in (faulty, [alert]), (sound, []):
            inputs = [series(metric, job | labels, values)]
            inputs.append(series("streamlabel_log_end", job, "0+10x70"))
            expected = {"eval_time": "70m", "alertname": rule["alert"], "exp_alerts": alerts}
            tests.append({"interval": "1m", "input_series": inputs, "alert_rule_test": [expected]})
    file = tmp_path / "tests.yml"
    file.write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    check("promtool", "check", "rules", ALERTS)
    check("promtool", "test", "rules", file)


async def scrape(server, port):
    async with server, aiohttp.ClientSession() as web:
        text = await (await web.get(f"http://127.0.0.1:{port}/metrics")).text()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


async def test_the_alerts_name_only_series_that_are_exported(mosquitto, tmp_path):
    port = free_port()
    async with service(mosquitto.url, tmp_path) as running:
        of_service = await scrape(monitoring(running, "127.0.0.1", port), port)
    process = LearnerProcess(make_learner("logistic"), "model", running.settings, None)
    metrics = [LearnerMetrics(process.status)]
    of_learner = await scrape(serving(metrics, lambda: "not connected", "127.0.0.1", port), port)
    for group, samples, healthy in zip(GROUPS, (of_service, of_learner), (1, 0), strict=True):
        assert [s.value for s in samples if s.name == "streamlabel_healthy"] == [healthy]
        for rule in group["rules"]:
            # Prometheus itself makes `up` and `job`.
            named = re.findall(r"\b((?:streamlabel|process)_\w+)({.*?})?", rule["expr"])
            assert named or rule["expr"].startswith("up{")
            for name, selector in named:
                wanted = set(re.findall(r'(\w+)="(.*?)"', selector)) - {("job", "streamlabel")}
                assert any(s.name == name and wanted <= s.labels.items() for s in samples), name


def test_systemd_accepts_the_unit_and_serve_its_command(tmp_path):
    text = (CONFIGS / "systemd/streamlabel.service").read_text()
    executable, command, *flags = shlex.split(re.search("ExecStart=(.*)", text)[1])
    parser = ArgumentParser(allow_abbrev=False)
    serve.add_arguments(parser)
    assert (command, parser.parse_known_args(flags)[1]) == ("serve", [])
    # It wants the program to exist. The lines that a user may enable are checked too.
    unit = tmp_path / "streamlabel.service"
    unit.write_text(re.sub(r"(?m)^#(?=\w+=)", "", text).replace(executable, sys.executable))
    assert unit.name not in check("systemd-analyze", "verify", unit).stderr
