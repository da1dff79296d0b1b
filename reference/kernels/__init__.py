"""What each of vLLM's kernels is to compute, in NumPy and a request at a time.

Most write into `out`, whose arrays have the names of the kernel's own arguments.
"""
