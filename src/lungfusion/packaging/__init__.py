"""Write a detector as a MONAI bundle, with its model card."""
