"""MONAI transforms for training and for inference."""
