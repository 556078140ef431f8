"""The stages that differ for lesion_seg."""
