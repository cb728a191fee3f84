"""Detects which peer libraries of the benchmarks are installed."""

import importlib.util
from collections.abc import Collection

# Per peer: the modules that it requires, and the suites that use it.
_PEERS = {
    "hilbertsfc": (["hilbertsfc"], {"hilbert"}),
    "fpsample": (["fpsample"], {"sampling"}),
    "OTT-JAX": (["ott"], {"sinkhorn"}),
    "POT": (["ot"], {"sinkhorn"}),
    "GeomLoss with KeOps": (["geomloss", "pykeops"], {"sinkhorn", "large"}),
    "Open3D-ML": (["open3d", "torch"], {"segmentation"}),
}


def is_installed(peer: str) -> bool:
    """Returns whether all modules of the named peer can be found, without importing them."""
    return all(map(importlib.util.find_spec, _PEERS[peer][0]))


def list_missing_peers(suites: Collection[str], patchwork_python: str | None) -> list[str]:
    """Lists the peers that the selected suites would use but are unavailable.

    Args:
        suites: the names of the selected suites.
        patchwork_python: the Python executable that runs Patchwork++, if any.

    Returns:
        The peers' names.
    """
    missing_peers = [
        peer
        for peer, (_, peer_suites) in _PEERS.items()
        if not peer_suites.isdisjoint(suites) and not is_installed(peer)
    ]
    if not patchwork_python and not {"ground", "occupancy"}.isdisjoint(suites):
        missing_peers.append("Patchwork++ (see --patchwork_python)")
    return missing_peers
