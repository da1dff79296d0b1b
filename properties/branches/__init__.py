"""The branches of a source file, and which of them an episode runs."""
