"""Fixed checks on the whole engine, which `pagedcheck kernels` reports beside the kernels."""
