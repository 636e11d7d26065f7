"""What runs on a worker, without a JVM."""

import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import streamlabel as sl
from streamlabel.spark import batch, histories, label, state
from streamlabel.spark.stream import group_of
from streamlabel.spark.tables import TableLabeler, WorkerJob
from streamlabel.tables.resolver import Naming
from streamlabel.tables.results import choose_columns
from tests.markets import confirmed, random_config, untidy_case
from tests.spark.markets import assert_same, market, shuffled, to_arrow, with_every_field

HOURS = "03:30-16:00 America/New_York"
SETTINGS = [
    *(random_config(seed).model_dump() for seed in range(6)),
    {"events": "signal", "cost": 0.001},
    {"max_idle": "2h", "span": 3},
    {"horizon": "210min", "deadline": "next_bar", "tie": "path", "volatility": "given"},
    {"session": HOURS, "stamped": "close", "interval": "1h", "span": 3, "excursions": True},
    {"session": HOURS, "overnight": "hold", "entry": "next_open", "indicators": "standard"},
    {"session": HOURS, "every": "3h", "horizon": 2, "span": 3, "indicators": ["rsi:3"]},
    {"every": "4h", "entry": "next_open", "trail": True, "horizon": "9h", "weights": True},
    {"events": "cusum", "cusum": 1, "trail": True, "entry": "next_open", "excursions": True},
]


def job_for(features=(), tick=1000, **settings):
    config = sl.Config(**settings)
    return WorkerJob(config, choose_columns(config, None, []), list(features), tick)


def as_sent(bars):
    table = to_arrow(bars)
    table = table.set_column(0, "symbol", table["symbol"].cast(pa.string()))
    digest = pd.util.hash_pandas_object(bars, index=False).to_numpy().view(np.int64)
    if "rsi" in bars:
        table = table.drop("rsi").append_column("features", pc.make_struct(table["rsi"]))
    return table.append_column("digest", pa.array(digest))


def labels_of(rows):
    rows = rows.filter(pc.field("kind") == "label").drop(["kind", "reason"]).flatten()
    return rows.rename_columns([name.replace("features.0", "rsi") for name in rows.column_names])


def uneven_market(seed):
    bars, random = market(symbols=7, length=300, step="1h", seed=seed), np.random.default_rng(seed)
    bars["side"] = random.choice([-1.0, 0, 1], len(bars))
    bars["stop"] = random.choice([np.nan, 1, 4], len(bars))
    bars["split"] = np.where(random.random(len(bars)) < 0.01, 1.01, np.nan)
    bars = confirmed(with_every_field(bars, seed))
    return bars.loc[np.repeat(bars.index, random.choice([0, 1, 1, 1, 1, 2], len(bars)))]


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("batch_rows", [7, 100])
def test_chunks_give_the_labels_of_the_whole(settings, batch_rows, monkeypatch):
    monkeypatch.setattr(batch, "CHUNK_ROWS", 150)
    bars = uneven_market(batch_rows)
    sent = as_sent(shuffled(bars).sort_values("time", kind="stable"))
    job = job_for(["rsi"], **settings)
    rows = pa.Table.from_batches(batch.label_partition(job, False, sent.to_batches(batch_rows)))
    assert_same(labels_of(rows), sl.label(bars, features=["rsi"], **settings))


def through_saved_state(bars, job, cuts):
    saved, rows = None, []
    for first, last in pairwise(cuts):
        sent = as_sent(shuffled(bars[first:last]))
        group, labeler = state.load(saved, job), TableLabeler(job, sent.schema)
        group.restore(labeler, sent["symbol"].to_pylist())
        ended, refusals = labeler.feed(sent)
        assert refusals == []
        rows.append(ended)
        group.save(labeler)
        saved = group.dump()
    return labels_of(pa.concat_tables(rows))


@pytest.mark.parametrize("settings", SETTINGS)
def test_saved_state_gives_the_labels_of_the_whole(settings):
    bars = uneven_market(1)
    cuts = [0, 3, *range(500, 560, 4), 1200, len(bars)]  # the short ones leave symbols out
    found = through_saved_state(bars, job_for(["rsi"], **settings), cuts)
    assert_same(found, sl.label(bars, features=["rsi"], **settings))


@pytest.mark.parametrize("seed", range(20))
def test_any_settings_on_untidy_bars(seed):
    config, bars = untidy_case(seed)
    config = config.replace(indicators=["ret:2", "rsi:3"])
    bars = bars.assign(time=bars["time"].dt.as_unit("us"), rsi=np.arange(len(bars)) / 7)
    if "horizon" in bars:
        bars["horizon"] = bars["horizon"].astype("string")
    columns = ["nth", "end", "known", "outcome", "ret", "net", "upper", "mae", "uniqueness"]
    job = WorkerJob(
        config,
        choose_columns(config, columns, []),
        ["rsi"],
        1000,
        naming=Naming({name: name for name in bars}, frozenset(bars)),
    )
    options = {"columns": columns, "features": ["rsi"]}

    streamed = through_saved_state(bars, job, [0, *range(100, 130, 3), 300, len(bars)])
    wanted = histories.Wanted(unresolved=False, complete=True)
    each = [
        histories.label_symbol(job, wanted, as_sent(own), None) for _, own in bars.groupby("symbol")
    ]
    for found, complete in ((streamed, False), (labels_of(pa.concat_tables(each)), True)):
        expected = sl.label(bars, config, complete=complete, **options)
        assert len(found) == len(expected)
        if len(expected):
            assert_same(found, expected)


@pytest.mark.parametrize("fault", [{"close": 99.0}, {"rsi": 0.7}, {"horizon": "soon"}])
def test_a_bad_bar_fails_a_whole_history(fault):
    bars = market(symbols=1).assign(rsi=0.5, horizon="5min")
    sent = as_sent(pd.concat([bars, bars[70:71].assign(**fault)]))
    with pytest.raises(sl.BarError, match="'S0' at 2024-03-10T06:10"):
        histories.label_symbol(job_for(["rsi"]), histories.Wanted(True, False), sent, None)


def test_a_long_history_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(batch, "CHUNK_ROWS", 1000)
    bars = market(symbols=1, length=50_000).assign(rsi=0.5)

    def batches():
        for first in range(0, len(bars), 1000):
            yield from as_sent(bars[first : first + 1000]).to_batches()

    labels = batch.label_partition(job_for(["rsi"]), False, batches())
    sizes = [pa.total_allocated_bytes() for _ in labels]
    assert len(sizes) > 20
    assert max(sizes[10:]) < max(sizes[:10]) + 50_000


@pytest.mark.parametrize("column", ["close", "side", "rsi"])
def test_of_two_rival_rows_the_same_one_counts_in_any_order(column):
    bars = market(symbols=2, length=60).assign(side=1.0, rsi=0.5)
    rival = bars[70:71].assign(**{column: {"close": 99.0, "side": -1.0, "rsi": 0.7}[column]})
    results = []
    for given in (pd.concat([bars, rival]), pd.concat([rival, bars])):
        sent = as_sent(given)
        rows, refusals = TableLabeler(job_for(["rsi"]), sent.schema).feed(sent)
        assert [refusal.kind for refusal in refusals] == ["late"]
        assert "need a rising seq" in refusals[0].reason
        results.append(rows)
    assert results[0].equals(results[1])


@pytest.mark.parametrize("settings", [{}, {"horizon": "1s"}, {"session": "20:00-21:00 UTC"}])
def test_a_batch_job_says_why_labels_are_missing(settings, caplog):
    bars = market(symbols=1).assign(seq=range(200)).drop([] if settings else 100)
    list(batch.label_partition(job_for(**settings), False, as_sent(bars).to_batches()))
    sl.label(bars, **settings)
    assert caplog.messages == [caplog.messages[-1]] * 2


@pytest.mark.parametrize(
    ("term", "good", "bad"), [("horizon", "5min", "soon"), ("stop_price", 1.0, np.inf)]
)
def test_an_impossible_signal_is_refused_and_its_bar_counts(term, good, bad):
    bars = market(symbols=1).assign(side=1.0, **{term: good})
    bars.loc[50, term] = bad
    sent = as_sent(bars)
    rows, refusals = TableLabeler(job_for(events="signal"), sent.schema).feed(sent)
    assert [(refusal.row, refusal.kind) for refusal in refusals] == [(50, "invalid")]
    bars.loc[50, ["side", term]] = 0, None
    assert_same(
        labels_of(rows), sl.label(bars, events="signal").drop(columns="known", errors="ignore")
    )


def test_an_epoch_in_the_wrong_unit_is_refused_alone():
    bars = market(symbols=1)
    bars["time"] = bars["time"].dt.as_unit("ns").array.asi8
    bars.loc[50, "time"] //= 10**6
    sent = as_sent(bars)
    rows, refusals = TableLabeler(job_for(tick=1, horizon="5min"), sent.schema).feed(sent)
    assert [refusal.row for refusal in refusals] == [50]
    assert "an epoch in seconds, milliseconds" in refusals[0].reason
    assert_same(labels_of(rows), sl.label(bars.drop(50), horizon="5min"))


def test_a_table_of_bad_bars_alone_gives_only_refusals():
    bars = market(symbols=1, length=2).assign(rsi=0.5)
    bars.loc[0, "symbol"] = None
    bars.loc[1, "time"] = pd.Timestamp("9999-01-01", tz="UTC")
    sent = as_sent(bars)
    labeler = TableLabeler(job_for(["rsi"]), sent.schema)
    rows, refusals = labeler.feed(sent)
    assert len(rows) == 0
    assert labeler.refused_rows(sent, refusals)["reason"].to_pylist() == [
        "the bar at 2024-03-10T05:00:00Z is refused: it has no symbol",
        "the bar of 'S0' is refused: its time is outside the years 1678 to 2262",
    ]


def test_state_of_another_format_or_other_features_is_refused():
    saved = state.load(None, job_for()).dump()
    with pytest.raises(sl.StateError, match="has format 3"):
        state.load(state.ENVELOPE._replace(format=3).seal(b""), job_for())
    with pytest.raises(sl.StateError, match="damaged"):
        state.load(saved[:-1] + b"?", job_for())
    with pytest.raises(sl.StateError, match=r"features was \[\] and is now \['rsi double'\]"):
        state.load(saved, job_for(["rsi double"]))


def test_raw_windows_do_not_go_on_with_adjusted_prices():
    saved = state.load(None, job_for()).dump()
    with pytest.raises(sl.StateError, match="adjust was False and is now True"):
        state.load(saved, replace(job_for(), naming=Naming({"adj_close": "Adj Close"})))


def test_adjusted_prices_and_a_fold_number():
    bars = market(symbols=2)
    bars["adj_close"] = bars["close"] * np.linspace(0.5, 1, len(bars))
    sent = as_sent(bars)
    rows, _ = TableLabeler(job_for(), sent.schema).feed(sent)
    assert_same(labels_of(rows), sl.label(bars))

    raw = bars.drop(columns="adj_close")
    sent = as_sent(raw.assign(split=3.0))
    with pytest.raises(sl.InputError, match="split on most bars"):
        TableLabeler(job_for(), sent.schema).feed(sent)


def test_a_split_in_raw_prices_of_stocks_is_no_return():
    bars = market(symbols=2, length=120, step="1D").assign(trade_count=1, vwap=1.0)
    bars["symbol"] = bars["symbol"].map({"S0": "ACME", "S1": "BTC/USD"})
    bars.loc[120:, ["open", "high", "low", "close"]] /= 4
    expected = sl.label(bars.rename(columns={"time": "timestamp"}))  # as Alpaca names them
    bars = bars.drop(columns=["trade_count", "vwap"])
    assert len(expected) < len(sl.label(bars))
    bars = pd.concat([bars[:122], bars[120:]])
    job = replace(job_for(), naming=Naming(raw_stocks="[A-Z]+"))
    for cut in (50, 120):
        assert_same(through_saved_state(bars, job, [0, cut, len(bars)]), expected)


def test_symbols_keep_the_groups_that_checkpoints_hold_them_in():
    # 0xCBF43926 is CRC-32's published check value.
    assert group_of("123456789") == 0xCBF43926 % 64


def test_without_pyspark_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(ImportError, match="'spark' extra"):
        label(None)
