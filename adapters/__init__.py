"""Real vLLM: find or download it, load it on a CPU, and translate to and from spec types.

Most modules import vLLM, so they can be imported only after `trees.loader` has chosen a tree.
"""
