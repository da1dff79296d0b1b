"""Runs plain Python on symbolic integers, and the theorems about `spec.rules` that this proves."""
