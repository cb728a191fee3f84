"""A persistent cache of XLA's CPU executables, so that later runs skip the compilation."""

import contextlib
import hashlib
import importlib.metadata
import os
import shutil
from pathlib import Path

import platformdirs

from ops.tensor import backend

_MAX_EXECUTABLES = 32  # Each takes up to about 20 MB.
_MIN_FREE_BYTES = 1 << 30


def get_cache_directory() -> Path:
    """Returns the root of the cache, which has one subdirectory for each host configuration."""
    return platformdirs.user_cache_path("point2point")


def _hash_host_configuration() -> str:
    """Executables are CPU-specific, and the hosts of a cluster may share a home directory."""
    from llvmlite import binding

    cpu = binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    compiler = importlib.metadata.version("tensorflow"), os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr((cpu, compiler)).encode()).hexdigest()[:16]


def enable_compilation_cache() -> None:
    """Evicts the oldest executables, and enables the cache if its disk is writable and not full.

    Call this before TensorFlow is imported. The user's `TF_XLA_FLAGS` take precedence.
    """
    with contextlib.suppress(OSError):  # Without a cache, a run is only slower to start.
        directory = get_cache_directory() / _hash_host_configuration()
        directory.mkdir(0o700, parents=True, exist_ok=True)
        executables = sorted(get_cache_directory().glob("*/*"), key=os.path.getmtime)
        for path in executables[:-_MAX_EXECUTABLES]:
            path.unlink()
        if os.access(directory, os.W_OK) and shutil.disk_usage(directory).free > _MIN_FREE_BYTES:
            backend.set_xla_cache_directory(directory)
