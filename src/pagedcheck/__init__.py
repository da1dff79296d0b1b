"""A verification suite for vLLM's V1 scheduler."""

__version__ = "0.1.0"
