"""The contestants. Each module runs in a process of its own, and a peer's in its own environment.

A module's public functions take a `Market` and options, do what is not timed, and return a `Job`.
"""
