"""A moving-average crossing picks the side, and a meta-model decides whether to take the bet.

python examples/meta_labels.py [FILE]
"""

import market
import numpy as np
from river import linear_model, preprocessing

import streamlabel as sl
from streamlabel.learn import Learner

COST = 0.001

bars = market.load(days=5000)
average = bars.groupby("symbol").close.rolling(10).mean().droplevel(0)
above = np.sign(bars.close - average)
bars["side"] = above.where(above != above.groupby(bars.symbol).shift(), 0)
bars["with_trend"] = bars.side * bars.slow

labels = sl.label(bars, events="signal", cost=COST, weights=True, features=["with_trend"])
model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
learner = Learner(model, ["with_trend", "volatility"], target="meta", weight="uniqueness")
said = learner.run(labels)
print(learner.scores)

units = sl.position_size(100_000, labels, risk=0.02)
profit = units.abs() * labels.entry * (labels.ret - COST)
for name, taken in ("every crossing", said.scored), ("meta-model", said.probability > 0.5):
    print(
        f"{name}: {taken.sum():,} bets, {labels.meta[taken].mean():.1%} won, "
        f"{profit[taken].mean():+,.0f} a bet"
    )
