"""vLLM's real Triton kernels, compared with NumPy references.

A module that imports vllm, torch or triton at its top can be imported only after
`loading.load_kernels` has chosen a tree and a mode.
"""
