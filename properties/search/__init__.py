"""The seeded, guided search, and what it has and has not covered."""
