"""Evaluation metrics and timing."""
