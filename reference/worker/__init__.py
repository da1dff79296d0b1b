"""A worker whose KV is stamps. It runs beside the reference's scheduler and beside vLLM's."""
