"""Tensor primitives that the layers and losses share."""
