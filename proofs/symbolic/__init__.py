"""Runs plain Python on symbolic integers, and proves a claim on each of its paths."""
