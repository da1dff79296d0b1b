"""Drives vLLM's scheduler, and translates what goes in and comes out."""
