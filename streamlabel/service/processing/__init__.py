"""Decides which input counts, and labels it."""
