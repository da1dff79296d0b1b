"""From a scenario's configuration to a started engine: vLLM's configs, and its cache planner."""
