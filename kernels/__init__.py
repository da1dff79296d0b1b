"""vLLM's real Triton kernels, compared with NumPy references.

A module that imports vllm, torch or triton at its top can be imported only in a process
that has imported a tree.
"""
