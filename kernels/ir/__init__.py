"""Compiles vLLM's kernels without a GPU, and reads their IR."""
