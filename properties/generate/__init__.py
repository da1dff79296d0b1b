"""Draws scenarios: afresh, at the edge of a rule, or near another."""
