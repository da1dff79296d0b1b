"""Finds a vLLM tree and a user's classes, and imports them. Nothing here needs vLLM itself."""
