"""The world around a scheduler: a worker with provenance memory, a step queue and transfers."""
