"""Pictures of labels: matplotlib plots in `plot`, and the one-page report in `page`."""

from streamlabel.report import plot

__all__ = ["plot"]
