"""Finds the bar that ends a window."""
