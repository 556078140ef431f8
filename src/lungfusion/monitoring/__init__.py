"""Notice when the scans that a model reads, or its answers, have changed."""
