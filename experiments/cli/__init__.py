"""Flags, config resolution and validation."""
