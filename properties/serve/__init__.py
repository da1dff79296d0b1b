"""Which defects one deployment can reach."""
