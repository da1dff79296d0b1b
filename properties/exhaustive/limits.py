"""Limits that `--help` states, apart from the code that it would otherwise have to import."""

MAX_REQUESTS = 3
"""In a scope of the exhaustive search."""
MAX_STATES = 100_000
