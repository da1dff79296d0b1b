"""A model whose KV is stamps, and whose next token is right only if all that it read was.

It takes what a real model takes from the runner: ids, positions, embeddings, slot mappings and
attention metadata. It judges none of that, and notes what it got for the invariants.
"""
