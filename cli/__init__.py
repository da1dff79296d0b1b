"""Commands, reports, and the pytest plugin."""
