"""Findings as tables, an HTML page, a NIfTI of their outlines, and a DICOM segmentation and structured report."""
