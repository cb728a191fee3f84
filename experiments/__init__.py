"""The commands, with subpackages for their tasks, training, inference, export and benchmarks."""
