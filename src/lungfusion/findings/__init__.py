"""What is reported of a scan: its findings, their outlines and their measurements."""
