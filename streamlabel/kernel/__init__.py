"""Compiled code only. Start at `advance`."""
