"""Where a search runs: a server for each tree, its workers, a Ray cluster, and logbooks."""
