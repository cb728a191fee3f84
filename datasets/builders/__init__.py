"""One TFDS builder per dataset, and their preparation."""
