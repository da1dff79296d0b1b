"""Turns a trace into a pytest test, and a helper beside it, that need only vLLM."""
