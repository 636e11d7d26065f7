"""DataFrames in and out."""

from streamlabel.frames.batch import label
from streamlabel.frames.labeler import Labeler

__all__ = ["Labeler", "label"]
