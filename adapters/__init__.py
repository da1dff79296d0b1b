"""Real vLLM: find or download it, load it on a CPU, and translate to and from spec types.

Most modules import vLLM, so they can be imported only after `trees.loader` has chosen a tree.
`backend` is what the simulator sees.

`NEEDED_BY` and `@needed_by` name the features that are lost if vLLM drops a name that the marked
code uses (see `drift.usage`). Many small functions exist only to carry such a mark.
"""
