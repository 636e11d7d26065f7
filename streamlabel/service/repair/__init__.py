"""Fills the holes that an outage has left, from a replay of the bars that were missed."""
