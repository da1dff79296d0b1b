"""A CUDA device, as far as the model runner can tell. Its memory is the host's.

Work runs at once, where a GPU would queue it. `streams` keeps the order that the GPU would have
been held to, and finds what goes wrong if it runs as late as that order allows.
"""
