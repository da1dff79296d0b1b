"""What an invariant can read: the books on each request and step, and what a worker touched."""
