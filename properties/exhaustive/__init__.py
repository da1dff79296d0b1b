"""Every order of events, for a few requests."""
