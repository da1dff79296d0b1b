"""A connector's own worker half, on the fakes of `adapters/hardware`. Nothing here reads what the
two halves say to each other.
"""
