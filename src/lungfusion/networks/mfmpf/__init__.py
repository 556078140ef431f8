"""The MFMPF hierarchy and its feature images."""
