"""A River model that learns from the service, and resumes where it stopped.

python examples/live_learner.py [FILE]

`learn` is all that a real deployment needs, with `forever=True`. The rest stands in for a broker,
the service and a feed.
"""

import asyncio
import tempfile
from pathlib import Path

import market
from river import linear_model, multiclass, preprocessing

import streamlabel as sl
from streamlabel.client.replay import replay
from streamlabel.learn import Learner
from streamlabel.service.embedded import embedded_broker
from streamlabel.service.runner import running
from streamlabel.service.settings import ServiceSettings
from streamlabel.times import format_stamp


async def learn(broker, checkpoint):
    if checkpoint.exists():
        learner = Learner.load(checkpoint)
    else:
        classifier = multiclass.OneVsRestClassifier(linear_model.LogisticRegression())
        learner = Learner(preprocessing.StandardScaler() | classifier, weight="uniqueness")
    async for said in learner.follow(broker, checkpoint=checkpoint, forever=False):
        latest = f"{said.symbol} {format_stamp(said.start)}: P(profit) = {said.probability:.2f}"
    print(latest)
    print(learner.scores)


async def main(folder):
    bars = market.load()
    bars["features"] = bars[market.FEATURES].to_dict("records")
    earlier = bars.time <= bars.time.median()
    async with embedded_broker() as broker:
        settings = ServiceSettings(broker=broker, state=folder / "state.db")
        async with running(settings, [sl.Config(weights=True)]):
            for part in bars[earlier], bars[~earlier]:
                await replay(part, broker)
                await learn(broker, folder / "learner.checkpoint")


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(Path(folder)))
