"""One class for each kind of cache group. All groups draw on one pool."""
