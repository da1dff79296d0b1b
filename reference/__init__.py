"""A scheduler and block manager in pure Python that keep every invariant."""
