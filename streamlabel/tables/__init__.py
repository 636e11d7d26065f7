"""DataFrames in and out."""

from streamlabel.tables.batch import label
from streamlabel.tables.labeler import Labeler

__all__ = ["Labeler", "label"]
