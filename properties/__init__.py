"""The search: a scenario grammar, campaigns, shrinking, and the gate."""
