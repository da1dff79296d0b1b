"""Runs Triton kernels on a CPU: their IR becomes C, with the integer widths that a GPU uses."""
