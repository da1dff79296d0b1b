"""A pure-Python scheduler and block manager that keep every invariant, and the simulated worker."""
