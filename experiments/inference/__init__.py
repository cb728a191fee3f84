"""Runs a trained model on files or on a stream of scans. Evaluation uses the same code."""
