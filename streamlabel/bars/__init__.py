"""Bars from trades."""
