"""What version 0.1.0 released, and every later one must keep.

These tests use only the public interface, and say "at least": an addition breaks none of them. If
one fails, mend the code and not the test. Version 0.1.0 wrote all that is in `data/`, so never
write it anew or edit it. A later release adds files of its own.
"""
