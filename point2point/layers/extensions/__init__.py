"""Layers that extend the network beyond the paper."""
