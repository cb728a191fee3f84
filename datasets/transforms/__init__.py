"""Augmentation, sampling, and the mapping of features and labels."""
