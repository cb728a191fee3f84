"""Explains the Python requirement before pip resolves anything. pyproject.toml has the metadata."""

import sys

from setuptools import setup

if sys.version_info[:2] != (3, 14):
    running_version = ".".join(map(str, sys.version_info[:2]))
    reason = (
        "TensorFlow has no build for it yet"
        if sys.version_info[:2] > (3, 14)
        else "its source uses the syntax of 3.14"
    )
    sys.exit(
        f"Point2Point needs Python 3.14, and cannot run on {running_version}: {reason}.\n"
        "Create the environment with `python3.14 -m venv .venv`. "
        "`uv python install 3.14` installs that version without root."
    )

setup()
