"""The boundaries around an engine, and the data that crosses them."""
