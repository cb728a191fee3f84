"""Benchmark of the kNN search along the curve."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import spatial

from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.measure import Measurement
from experiments.metrics.timing import time_interleaved
from ops import hilbert, neighbours

_NEIGHBOUR_COUNT = 16
_MIN_RECALL = 0.9


def _query_kd_tree(points: np.ndarray) -> np.ndarray:
    """Returns the distance from each point to its last neighbour."""
    tree = spatial.KDTree(points, balanced_tree=False, compact_nodes=False)
    return tree.query(points, _NEIGHBOUR_COUNT, workers=-1)[0][:, -1:]


def benchmark_neighbours(inputs: Inputs) -> Iterator[Measurement]:
    """Times `neighbours.find_neighbours` against SciPy's exact search, both on sorted points."""
    clouds = {
        "1,024 points of a shape": inputs.sample_shape(0, 1024),
        "16,384 points of a shape": inputs.sample_shape(1, 16_384),
        f"a scan of {len(inputs.scans[0]):,}": inputs.scans[0],
    }
    for name, cloud in clouds.items():
        points = hilbert.sort(cloud)
        timing, peer_timing = time_interleaved(
            partial(neighbours.find_neighbours, points[None], _NEIGHBOUR_COUNT),
            partial(_query_kd_tree, points),
        )
        distances = np.linalg.norm(points[timing.result[0]] - points[:, None], axis=2)
        recall = float(np.mean(distances <= peer_timing.result * (1 + 1e-5)))
        yield Measurement(
            f"{_NEIGHBOUR_COUNT} nearest neighbours, {name}",
            timing.seconds,
            "SciPy's KD-tree",
            peer_timing.seconds,
            f"recall {recall:.3f}",
            recall >= _MIN_RECALL,
        )
