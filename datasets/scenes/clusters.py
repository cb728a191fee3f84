"""Splits a scene into clusters that are labelled independently, and finds its isolated points.

The scene is reduced to cells of 16 voxels. A cell that a surface crosses is *dense*. A cluster
starts from the largest connected component of dense cells, and takes in what lies within its own
width of it, such as the far field of a scan. Nothing further away affects it.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, spatial

from ops import hilbert, outliers, voxels

_SUBCELL_VOXELS = 4  # A cell's weight is its number of occupied subcells, so duplicates count once.
_CELL_VOXELS = 16
_MIN_DENSE_WEIGHT = 10  # A plane through a cell occupies 16 subcells.
_MIN_SOLID_POINTS = 2  # Per occupied subcell. Scattered points can be dense, but are not solid.
_MIN_GROWTH = 1 / 16  # Sparse cells that add this fraction to a cluster extend its margin too.
_MAX_REFLECTION_FRACTION = 0.25  # Of the weight of the component above.
_COVERED_FRACTION = 0.9  # Of cells under a surface. Lower terrain lies beside it instead.
_MAX_STEP_RATIO = 64  # Of a step on a surface to the steps in the densest tenth of the scene.
_MAX_RESOLVED_SPACINGS = 2**14  # A larger extent may be too much for the Hilbert sort's grid.

# In cells.
_LENGTH_SCALE = 2.5  # 40 voxels, the unit of the constants of `ops.outliers`.
_LINK_DISTANCE = 2.5  # Between the dense cells of one component.
_MARGIN_RANGE = (2.5, 48.0)  # Limits the width-dependent distance at which cells join a cluster.
_MAX_HEIGHT_GAP = 40.0  # Between dense components: an airborne scan has roofs without walls.
_MIN_SPARSE_LINK_DISTANCE = 8.0


class _Cells(NamedTuple):
    """M cells: `positions [M, 3]` in cell units, and the connected `components` of dense ones."""

    positions: np.ndarray
    weights: np.ndarray
    components: np.ndarray  # -1 for a sparse cell.
    solid_mask: np.ndarray


def _label_components(positions: np.ndarray, link_distance: float) -> np.ndarray:
    """Returns the connected component `[M]` of each of `positions [M, 3]`."""
    pairs = spatial.KDTree(positions).query_pairs(link_distance, output_type="ndarray")
    graph = sparse.coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(positions),) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _mask_nearby(
    positions: np.ndarray, source_mask: np.ndarray, query_mask: np.ndarray, radius: float
) -> np.ndarray:
    """Marks the cells of `query_mask` within `radius` of a cell of `source_mask`."""
    nearby_mask = query_mask.copy()
    if query_mask.any():
        tree = spatial.KDTree(positions[source_mask])
        distances, _ = tree.query(positions[query_mask], distance_upper_bound=radius)
        nearby_mask[query_mask] = distances < np.inf
    return nearby_mask


def _mask_surfaces(cells: _Cells, seed_mask: np.ndarray) -> np.ndarray:
    """Marks the dense cells, except small components underneath the seed: those are reflections."""
    positions, weights, components, _ = cells
    dense_mask = components >= 0
    low_mask = dense_mask & (positions[:, 2] < positions[seed_mask, 2].min())
    covered_mask = _mask_nearby(positions[:, :2], seed_mask, low_mask, 1.0)
    total_weights = np.bincount(components + 1, weights)
    covered_weights = np.bincount(components + 1, weights * covered_mask)
    is_reflection = covered_weights > _COVERED_FRACTION * total_weights
    is_reflection &= total_weights < _MAX_REFLECTION_FRACTION * weights[seed_mask].sum()
    return dense_mask & ~is_reflection[components + 1]


def _mask_underground(
    cells: _Cells, cluster_mask: np.ndarray, surface_mask: np.ndarray
) -> np.ndarray:
    """Marks the cells too far below the lowest cell of `surface_mask`."""
    positions, weights, _, solid_mask = cells
    heights = positions[:, 2] / _LENGTH_SCALE
    max_deep_weight = outliers.MAX_DEEP_FRACTION * weights[cluster_mask].sum()
    depths = heights[surface_mask].min() - heights
    if weights[solid_mask := solid_mask & surface_mask].sum() > weights[surface_mask].sum() / 4:
        # Scattered points under a solid floor may be dense enough to count as its surface.
        solid_depths = heights[solid_mask].min() - heights
        deep_mask = cluster_mask & (solid_depths > outliers.MIN_OUTLIER_DEPTH)
        covered_weight = weights[_mask_nearby(positions[:, :2], solid_mask, deep_mask, 1.0)].sum()
        if covered_weight > max(max_deep_weight, _COVERED_FRACTION * weights[deep_mask].sum()):
            depths = solid_depths
    if weights[cluster_mask & (depths > outliers.MIN_OUTLIER_DEPTH)].sum() > max_deep_weight:
        return depths > outliers.FLOOR_TOLERANCE
    width = np.ptp(positions[surface_mask, :2], axis=0).max() / _LENGTH_SCALE
    return depths > max(outliers.MIN_OUTLIER_DEPTH, width / 2)


def _expand_cluster(cells: _Cells, seed_mask: np.ndarray) -> np.ndarray:
    """Returns the mask `[M]` of the cluster around one dense component."""
    positions, weights, components, _ = cells
    surface_mask = _mask_surfaces(cells, seed_mask)
    core_mask = seed_mask
    while True:
        margin = np.clip(np.ptp(positions[core_mask, :2], axis=0).max(), *_MARGIN_RANGE)
        flattened_positions = positions * (1, 1, margin / _MAX_HEIGHT_GAP)
        added_mask = _mask_nearby(flattened_positions, core_mask, surface_mask & ~core_mask, margin)
        if added_mask.any():
            core_mask = core_mask | np.isin(components, components[added_mask])
            continue
        cluster_mask = core_mask | _mask_nearby(positions, core_mask, ~core_mask, margin)
        cluster_mask &= ~_mask_underground(cells, cluster_mask, core_mask & surface_mask)
        if weights[cluster_mask & ~core_mask].sum() < _MIN_GROWTH * weights[core_mask].sum():
            return cluster_mask
        core_mask = core_mask | cluster_mask


def _assign_sparse_clusters(cells: _Cells, scene_width: float) -> np.ndarray:
    """Returns a component `[M]` for each cell, or -1 if that would have too few points."""
    link_distance = max(_MIN_SPARSE_LINK_DISTANCE, scene_width / 4)
    representatives, coarse_indices = voxels.thin(cells.positions, link_distance / 2)
    components = _label_components(cells.positions[representatives], link_distance)
    components = components[coarse_indices]
    is_large = np.bincount(components, cells.weights) >= outliers.MIN_CLUSTER_POINTS
    return np.where(is_large[components], components, -1)


def _select_seed(cells: _Cells) -> np.ndarray | None:
    """Returns the mask of the largest dense component, or None if that is too small."""
    weights = np.bincount(cells.components + 1, cells.weights, minlength=2)[1:]
    is_large = weights.max() >= outliers.MIN_CLUSTER_POINTS
    return cells.components == weights.argmax() if is_large else None


def _assign_clusters(all_cells: _Cells) -> np.ndarray:
    """Returns each cell's cluster id `[M]`, or -1. The ids are not consecutive."""
    cluster_ids = np.full(len(all_cells.weights), -1)
    while len(indices := np.flatnonzero(cluster_ids < 0)):
        cells, next_id = _Cells(*(array[indices] for array in all_cells)), cluster_ids.max() + 1
        if (seed_mask := _select_seed(cells)) is None:
            scene_width = np.ptp(all_cells.positions[cluster_ids == 0], axis=0).max()
            sparse_ids = _assign_sparse_clusters(cells, scene_width)
            cluster_ids[indices] = np.where(sparse_ids < 0, -1, next_id + sparse_ids)
            break
        cluster_ids[indices[_expand_cluster(cells, seed_mask)]] = next_id
    return cluster_ids


def _build_cells(points: np.ndarray, voxel_size: float) -> tuple[_Cells, np.ndarray]:
    """Returns the occupied cells, and each point's index into them."""
    subcell_points, subcell_indices = voxels.thin(points, _SUBCELL_VOXELS * voxel_size)
    positions = points[subcell_points, :3].astype(np.float64) / (_CELL_VOXELS * voxel_size)
    cell_subcells, cell_indices = voxels.thin(positions, 1.0)
    positions, weights = positions[cell_subcells], np.bincount(cell_indices)
    components = np.full(len(weights), -1)
    if (dense_mask := weights >= _MIN_DENSE_WEIGHT).any():
        components[dense_mask] = _label_components(positions[dense_mask], _LINK_DISTANCE)
    point_counts = np.bincount(cell_indices, np.bincount(subcell_indices))
    solid_mask = point_counts >= _MIN_SOLID_POINTS * weights
    return _Cells(positions, weights, components, solid_mask), cell_indices[subcell_indices]


def is_scattered(points: np.ndarray, voxel_size: float) -> bool:
    """Tells whether points are several voxels apart, like stray returns and unlike a surface.

    Args:
        points: finite `[N, 3 or more]`.
        voxel_size: the model's voxel size.

    Returns:
        True if the occupied cubes of 4 voxels hold fewer than 2 points on average.
    """
    subcell_points, _ = voxels.thin(points, _SUBCELL_VOXELS * voxel_size)
    return len(points) < _MIN_SOLID_POINTS * len(subcell_points)


def find_clusters(points: np.ndarray, voxel_size: float) -> list[np.ndarray]:
    """Splits a scene into clusters that are too far apart to be each other's context.

    An ordinary scene is one cluster of all its points. A point is in no cluster if it is far from
    every dense surface, and its own neighbourhood has fewer than `outliers.MIN_CLUSTER_POINTS`.

    Args:
        points: finite `[N, 3 or more]` with z up and N >= 1. Use float64 for large offsets.
        voxel_size: the model's voxel size, which sets all distances.

    Returns:
        The ascending point indices of each cluster. There is at least one, the main one first.
    """
    cells, cell_indices = _build_cells(points, voxel_size)
    if _select_seed(cells) is None:
        # No surface is dense at this voxel size, so the seed is found without reference to it.
        seed_indices = np.unique(cell_indices[outliers.find_shape_inliers(points)])
        cells.components[seed_indices] = 0
        cells.weights[seed_indices] *= outliers.MIN_CLUSTER_POINTS
    cluster_ids = _assign_clusters(cells)
    if not cluster_ids.any():
        return [np.arange(len(points))]
    point_ids = cluster_ids[cell_indices]
    order = np.argsort(point_ids, kind="stable")[np.count_nonzero(point_ids < 0) :]
    return np.split(order, 1 + np.flatnonzero(np.diff(point_ids[order])))


def _estimate_spacing(points: np.ndarray) -> float:
    """Returns the median step along the curve without stray returns, or 0 if there is none."""
    steps = np.linalg.norm(np.diff(hilbert.sort(points), axis=0), axis=1)
    if not len(steps := steps[steps > 0]):
        return 0.0
    return float(np.median(steps[steps < _MAX_STEP_RATIO * np.quantile(steps, 0.1)]))


def select_main_cluster(points: np.ndarray) -> np.ndarray:
    """Selects the main cluster of a scene whose voxel size is not known yet.

    Args:
        points: `[N, 3]` with z up. Invalid points are allowed.

    Returns:
        `[K, 3]` in the input order. Empty if there are fewer than two distinct valid points.
    """
    points = points[outliers.mask_valid_points(points[None])[0]]
    spacing = _estimate_spacing(points)
    if spacing and np.ptp(points, axis=0).max() > _MAX_RESOLVED_SPACINGS * spacing:
        spacing = _estimate_spacing(points[outliers.find_shape_inliers(points)])
    return points[find_clusters(points, 1.5 * spacing)[0]] if spacing else points[:0]
