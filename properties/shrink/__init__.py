"""Makes a failing scenario or kernel case as small as it can be."""
