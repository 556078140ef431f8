"""Packaged models, and the road from a scan to its findings."""
