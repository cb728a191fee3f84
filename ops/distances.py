"""Exact distances between two NumPy clouds, for evaluation. `ops.chamfer` has the loss."""

from typing import NamedTuple

import numpy as np
import scipy  # Imports each submodule lazily.
from numpy.typing import ArrayLike

from ops import auction, hilbert, threads
from ops.errors import InputError, convert_points, require_finite

MAX_EMD_POINTS = 16_384  # The assignment stores N x N costs, and takes about O(N^3) time.
_MAX_SERIAL_QUERIES = 10_000


class Convention(NamedTuple):
    """How the two directed mean nearest-neighbour distances combine into a Chamfer distance.

    Attributes:
        squared: whether the distances are squared before the mean.
        larger: whether the result is the maximum of the two means instead of their sum.
        description: the definition in words, for reports.
    """

    squared: bool
    larger: bool
    description: str


CHAMFER_CONVENTIONS = {
    "sum": Convention(False, False, "sum of the two mean distances"),
    "squared": Convention(True, False, "sum of the two mean squared distances"),
    "larger": Convention(False, True, "larger of the two mean distances"),
}


def get_chamfer_convention(name: str) -> Convention:
    """Looks up a Chamfer convention by name.

    Args:
        name: a key of `CHAMFER_CONVENTIONS`.

    Returns:
        The convention.

    Raises:
        InputError: if `name` is unknown.
    """
    if name not in CHAMFER_CONVENTIONS:
        raise InputError(f"`convention` must be one of {list(CHAMFER_CONVENTIONS)}, got {name!r}.")
    return CHAMFER_CONVENTIONS[name]


def _validate_pair(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = convert_points(x, "x"), convert_points(y, "y")
    if x.shape[1] != y.shape[1] or not len(x) or not len(y):
        raise InputError(
            "`x` and `y` must be non-empty and have the same D, "
            f"got shapes {list(x.shape)} and {list(y.shape)}."
        )
    require_finite(x, "x")
    require_finite(y, "y")
    return x, y


def _deduplicate_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the unique points in Hilbert order, and each input point's index into them.

    Sorted queries have better cache locality, and a KD-tree cannot split duplicate points.
    """
    order = hilbert.argsort(points[:, :3])
    points = points.take(order, axis=0)
    unique_mask = np.r_[True, (points[1:] != points[:-1]).any(axis=1)]
    inverse_indices = np.empty_like(order)
    inverse_indices[order] = np.cumsum(unique_mask) - 1
    return points[unique_mask], inverse_indices


def compute_nearest_distances(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Computes each point's Euclidean distance to its nearest neighbour in the other cloud.

    Args:
        x: `[N, D]`.
        y: `[M, D]`.

    Returns:
        The float64 distances `[N]` from `x` to `y`, and `[M]` from `y` to `x`.

    Raises:
        InputError: if a cloud is empty or not finite, or the shapes are incompatible.
    """
    unique_x, unique_y = map(_deduplicate_points, _validate_pair(x, y))

    def query_nearest(clouds: tuple) -> np.ndarray:
        (queries, inverse_indices), (targets, _) = clouds
        worker_count = -(-threads.THREAD_COUNT // 2) if len(queries) > _MAX_SERIAL_QUERIES else 1
        tree = scipy.spatial.cKDTree(targets, leafsize=32, compact_nodes=False, balanced_tree=False)
        return tree.query(queries, workers=worker_count)[0][inverse_indices]

    forward, backward = threads.map_parallel(
        query_nearest, [(unique_x, unique_y), (unique_y, unique_x)]
    )
    return forward, backward


def chamfer(x: ArrayLike, y: ArrayLike, convention: str = "sum") -> float:
    """Computes the Chamfer distance between two clouds.

    Args:
        x: `[N, D]`.
        y: `[M, D]`.
        convention: "sum" adds the two directed mean distances, "squared" adds the two mean squared
            distances, and "larger" takes the maximum of the two mean distances.

    Returns:
        The distance, in the unit of the coordinates, or in its square for "squared".

    Raises:
        InputError: if a cloud is empty or not finite, the shapes are incompatible, or `convention`
            is unknown.
    """
    is_squared, use_maximum, _ = get_chamfer_convention(convention)
    means = [
        np.mean(distances**2 if is_squared else distances)
        for distances in compute_nearest_distances(x, y)
    ]
    return float(max(means) if use_maximum else sum(means))


def _solve_assignment(x: ArrayLike, y: ArrayLike) -> np.ndarray:
    """Returns the permutation `[N]` of `y` that minimises the total distance to `x`."""
    x, y = _validate_pair(x, y)
    if len(x) != len(y) or len(x) > MAX_EMD_POINTS:
        raise InputError(
            f"EMD requires equally many points in `x` and `y`, at most {MAX_EMD_POINTS:,}, got "
            f"{len(x):,} and {len(y):,}. Downsample both with `ops.sampling.farthest_points`."
        )
    costs = scipy.spatial.distance.cdist(x, y)
    costs /= costs.max() or 1
    costs += auction.compute_prices(costs.astype(np.float32))
    return scipy.optimize.linear_sum_assignment(costs)[1]


def emd(x: ArrayLike, y: ArrayLike) -> float:
    """Computes the exact earth mover's distance between two clouds of equal size.

    Args:
        x: `[N, D]`, with N at most `MAX_EMD_POINTS`.
        y: `[N, D]`.

    Returns:
        The mean Euclidean distance under the optimal one-to-one assignment.

    Raises:
        InputError: if a cloud is empty, too large or not finite, or the shapes differ.
    """
    matched_y = np.asarray(y, np.float64)[_solve_assignment(x, y)]
    return float(np.linalg.norm(np.asarray(x) - matched_y, axis=1).mean())
