"""Research on a DataFrame: shuffled folds flatter a model, and purged folds do not.

python examples/purged_cross_validation.py [FILE]
"""

import market
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import KFold, cross_val_score

import streamlabel as sl
from streamlabel.learn import PurgedKFold

features = [*market.FEATURES, "close"]
labels = sl.label(market.load(), timeout="sign", weights=True, features=features)
x, y = labels[[*features, "volatility"]], labels.label
weights = {"sample_weight": labels.uniqueness}
print(f"{len(labels):,} labels, with a mean uniqueness of {labels.uniqueness.mean():.2f}")

forest = RandomForestClassifier(30, random_state=0)
purged = PurgedKFold(labels, n_splits=5, embargo="10D")
for name, model, folds in [
    ("forest, shuffled folds", forest, KFold(5, shuffle=True, random_state=0)),
    ("forest, purged folds", forest, purged),
    ("majority, purged folds", DummyClassifier(), purged),
]:
    print(f"{name}: {cross_val_score(model, x, y, cv=folds, params=weights).mean():.1%}")
