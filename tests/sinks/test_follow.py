"""`export --follow` between real services, a real broker and each kind of sink."""

import asyncio
import random
import signal
import subprocess
from contextlib import asynccontextmanager

import pandas as pd
import pytest

import streamlabel as sl
from streamlabel.cli.main import main
from streamlabel.service.storage.backup import back_up, restore
from streamlabel.sinks import writer as writing
from streamlabel.sinks.writer import Writer
from streamlabel.wire.broker import as_broker
from tests.brokers import PATIENCE, eventually
from tests.markets import assert_identical, random_bars
from tests.service.helpers import COMMAND, assert_right, expected_labels, service, whole_log
from tests.sinks.postgres import PASSWORD

CONFIG = sl.Config(min_periods=5, excursions=True)
BARS = random_bars(4, 200, ["A", "B"]).drop(columns="side")


def only(kind):
    return pytest.mark.parametrize("target", [kind], indirect=True)


@asynccontextmanager
async def following(target, url, name=None, offset=None):
    writer = Writer(target.sink(name), as_broker(url), name, offset, commit_seconds=0.05)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(writer.run())
        yield writer
        writer.stop()


def first_of_each(labels):
    return list({label.id: label for label in reversed(labels)}.values())


async def catches_up(target, labels):
    await eventually(lambda: target.count() >= len(labels))
    target.assert_holds(labels)


@pytest.mark.slow
async def test_every_label_once_through_ten_kills_of_the_writer(target, url, tmp_path):
    bars = random_bars(1, 5000, list("ABCDEFGHIJKL")).drop(columns="side")
    bars["x"] = bars["close"] / 7
    command = [*COMMAND, "export", "--follow", "--broker", url, "-o", target.output]
    command += ["--commit-seconds", "0.01"]
    chance = random.Random(0)
    sent = 0

    async def send_some():
        nonlocal sent
        await sl.replay(bars[sent : sent + 500], url, features=["x"])
        sent += 500

    async def send_until(is_done):
        while not is_done() and sent < share:
            await send_some()

    async with service(url, tmp_path, CONFIG):
        await send_some()
        for kill in range(10):
            share = (kill + 1) * len(bars) // 11
            before = target.count()
            await send_some()
            with subprocess.Popen(command) as process:
                try:
                    await eventually(lambda before=before: target.count() > before)
                    sending = asyncio.create_task(send_until(process.poll))
                    await asyncio.sleep(chance.uniform(0.02, 0.2))
                finally:
                    process.kill()
            assert process.returncode == -signal.SIGKILL
            await sending
        await sl.replay(bars[sent:], url, features=["x"])
        labels = await whole_log(url)
        missing = len(labels) - target.count()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                await eventually(lambda: target.count() >= len(labels))
            finally:
                process.terminate()
            _, said = await asyncio.to_thread(process.communicate, timeout=PATIENCE)
    # Had an offset lagged behind its rows, it would speak of labels that were there already.
    assert process.returncode == 0 and said.endswith(f"exported {missing:,} labels\n")
    assert PASSWORD not in said
    assert_right(labels, expected_labels(bars, CONFIG))
    target.assert_holds(labels)


@pytest.mark.slow
async def test_two_writers_and_two_instances(target, url, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "BATCH_LABELS", 37)
    wide = sl.Config(min_periods=5, profit=4)
    async with (
        service(url, tmp_path, CONFIG, instance="one"),
        service(url, tmp_path, wide, instance="two"),
    ):
        async with following(target, url) as first, following(target, url) as second:
            for start in range(0, len(BARS), 200):
                await sl.replay(BARS[start : start + 200], url)
            labels = await whole_log(url)
            await catches_up(target, labels)
        assert first.added + second.added == len(labels)
    assert len({label.id for label in labels}) < len(labels)


@pytest.mark.slow
async def test_a_restored_service_adds_only_what_is_new(target, url, tmp_path):
    state, copy = tmp_path / "state.db", tmp_path / "copy.db"
    async with following(target, url):
        async with service(url, tmp_path, CONFIG):
            await sl.replay(BARS[:100], url)
            back_up(state, copy)
            await sl.replay(BARS[:250], url)
            before = await whole_log(url)
            await catches_up(target, before)
        restore(copy, state)
        async with service(url, tmp_path, CONFIG):
            await sl.replay(BARS, url)
            after = await whole_log(url)
            assert_right(after, expected_labels(BARS, CONFIG))
            await catches_up(target, first_of_each(before + after))


@only("sqlite")
async def test_a_new_state_file_is_followed_only_when_asked(target, url, tmp_path):
    async with service(url, tmp_path, CONFIG), following(target, url):
        await sl.replay(BARS[:100], url)
        before = await whole_log(url)
        await catches_up(target, before)
    async with service(url, tmp_path, CONFIG, state=tmp_path / "new.db"):
        await sl.replay(BARS[:200], url)
        with pytest.raises(sl.OffsetError, match=r"replaced.*--offset earliest"):
            await asyncio.wait_for(Writer(target.sink(), as_broker(url)).run(), PATIENCE)
        async with following(target, url, offset="earliest"):
            await catches_up(target, first_of_each(before + await whole_log(url)))
        async with following(target, url) as writer:
            await sl.replay(BARS, url)
            await catches_up(target, first_of_each(before + await whole_log(url)))
        assert writer.repeats == 0


@only("parquet")
async def test_each_name_has_offsets_of_its_own(target, url, tmp_path):
    async with service(url, tmp_path, CONFIG, sl.Config(name="wide", min_periods=5, profit=4)):
        await sl.replay(BARS, url)
        async with following(target, url, "wide"):
            await catches_up(target, await whole_log(url, name="wide"))
        async with following(target, url):
            await catches_up(target, await whole_log(url))


@pytest.mark.slow
async def test_a_sink_that_is_dropped_fills_again(target, url, tmp_path):
    async with service(url, tmp_path, CONFIG), following(target, url):
        await sl.replay(BARS[:200], url)
        await catches_up(target, await whole_log(url))
        target.drop()
        await sl.replay(BARS, url)
        await catches_up(target, await whole_log(url))


@only("postgresql")
async def test_a_crash_of_the_database_is_waited_out(target, postgres, url, tmp_path, caplog):
    async with service(url, tmp_path, CONFIG), following(target, url):
        await sl.replay(BARS[:200], url)
        await catches_up(target, await whole_log(url))
        # As after a switch to a standby that lagged.
        target.execute(
            'DELETE FROM labels WHERE "offset" >= 50; UPDATE labels_offsets SET next = 50'
        )
        postgres.crash()
        try:
            await sl.replay(BARS, url)
            await eventually(lambda: "refused; trying again" in caplog.text)
        finally:
            await asyncio.to_thread(postgres.start)
        await catches_up(target, await whole_log(url))
    assert PASSWORD not in caplog.text


@only("parquet")
async def test_a_folder_has_the_columns_of_a_single_export(target, url, tmp_path):
    config = sl.Config(min_periods=5, horizon="3h", indicators=["rsi:3"])
    async with service(url, tmp_path, config), following(target, url):
        await sl.replay(BARS, url)
        await catches_up(target, await whole_log(url))
    file = tmp_path / "single.parquet"
    assert main(["export", "--state", str(tmp_path / "state.db"), "-o", str(file)]) == 0
    single = pd.read_parquet(file)
    assert (single["known"] > single["end"]).any() and "rsi_3" in single["features"][0]
    assert_identical(pd.read_parquet(target.path), single)


@pytest.mark.slow
async def test_the_labels_of_a_repair_are_stored_once(target, url, tmp_path):
    bars = BARS.sort_values("time", kind="stable").reset_index(drop=True)
    bars["seq"] = bars.groupby("symbol").cumcount()
    async with service(url, tmp_path, CONFIG), following(target, url):
        await sl.replay(bars[~bars["seq"].between(60, 99) & (bars["seq"] < 150)], url)
        await catches_up(target, await whole_log(url))
        assert (await sl.replay(bars, url)).repaired == 80
        labels = await whole_log(url)
        await catches_up(target, labels)
    assert len(labels) == len(expected_labels(bars, CONFIG))
