"""Measure a model on a site's own labelled scans, and set its threshold on them."""
