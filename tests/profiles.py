"""Hypothesis settings for our own tests. They follow `--hypothesis-profile=nightly`."""

import hypothesis
from hypothesis import HealthCheck

nightly = None
"""conftest sets this before any test is collected."""


def examples(count, **options):
    """The same `count` examples in every run, unless it is a nightly one."""
    # These two would judge the machine's speed.
    options = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]} | options
    if nightly is None:
        return hypothesis.settings(max_examples=count, derandomize=True, **options)
    # The settings come last, because `seed` turns the database off.
    settings = hypothesis.settings(max_examples=count * nightly.effort, **options)
    return lambda test: settings(hypothesis.seed(nightly.seed)(test))
