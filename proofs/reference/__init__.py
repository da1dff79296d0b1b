"""Proofs about the reference's own code, or a mutant's: a request's life, the pool and warm-up."""
