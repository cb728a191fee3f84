"""Geometric operations without trainable weights.

Shape legend: B clouds per batch, N and M points, D coordinates, C channels.
The modules that work on NumPy arrays, such as `hilbert`, `sampling` and `distances`, import
without TensorFlow.
"""
