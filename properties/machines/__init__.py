"""The grammar of scenarios under Hypothesis."""
