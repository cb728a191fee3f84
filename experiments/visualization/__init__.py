"""Images and coloured clouds, for TensorBoard and PNG files."""
