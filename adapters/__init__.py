"""Real vLLM: find or download it, load it on a CPU, and translate to and from spec types.

`releases` and `loader` import without vLLM. The other modules import it, so they can be imported
only after `loader.load_backend` has chosen a tree.
"""
