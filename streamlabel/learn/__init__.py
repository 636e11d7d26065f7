"""Training and scoring models on labels, without look-ahead."""

from streamlabel.learn.folds import PurgedKFold
from streamlabel.learn.learner import Learner
from streamlabel.learn.records import Prediction, Scores
from streamlabel.learn.size import position_size

__all__ = ["Learner", "Prediction", "PurgedKFold", "Scores", "position_size"]
