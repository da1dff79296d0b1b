"""Theorems about vLLM's own integer functions, which run unmodified on symbolic integers."""

from pagedcheck.proofs.vllm_functions import caches, connectors, scheduler

THEOREMS = [*scheduler.THEOREMS, *caches.THEOREMS, *connectors.THEOREMS]
