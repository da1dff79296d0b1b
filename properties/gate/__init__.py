"""Runs base and head alike, and says what is new."""
