"""Hypothesis's state machines, whose rules are the events of a scenario."""
