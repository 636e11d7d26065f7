"""Training and scoring models on labels, without look-ahead."""

from streamlabel.learn.bootstrap import sequential_bootstrap
from streamlabel.learn.comparison import Comparison, compare
from streamlabel.learn.folds import CombinatorialPurgedKFold, PurgedKFold, PurgedWalkForward
from streamlabel.learn.learner import Learner
from streamlabel.learn.records import Prediction, Scores
from streamlabel.learn.size import bet_size, position_size
from streamlabel.learn.weights import time_decay, uniqueness

__all__ = [
    "CombinatorialPurgedKFold",
    "Comparison",
    "Learner",
    "Prediction",
    "PurgedKFold",
    "PurgedWalkForward",
    "Scores",
    "bet_size",
    "compare",
    "position_size",
    "sequential_bootstrap",
    "time_decay",
    "uniqueness",
]
