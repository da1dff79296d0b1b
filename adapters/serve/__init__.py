"""Reads `vllm serve` lines with vLLM's own parser, and plans the cache from the model's config."""
