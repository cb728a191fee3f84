"""Selects, sorts and resamples the inliers of raw clouds, by the rules of `ops.outliers`."""

from typing import NamedTuple

from keras import ops

from ops import outliers
from ops.even_spacing import scale_indices
from ops.hilbert import tensor as hilbert
from ops.tensor.backend import Tensor
from ops.tensor.indexing import gather_points, invert_permutation

_SORT_PERIOD = 1000.0  # In length scales. The sort then resolves a sixth of a voxel.


class SortedInliers(NamedTuple):
    """Clouds whose inliers come first, in the Hilbert order that they would have alone.

    Attributes:
        points: `[B, N, C]`. Each outlier has the coordinates of an inlier.
        order: int32 `[B, N]`, the input index of each of `points`.
        counts: int32 `[B, 1]`, the number of inliers, or 1 if there is none.
    """

    points: Tensor
    order: Tensor
    counts: Tensor

    def resample(self, sample_count: Tensor) -> Tensor:
        """Selects inliers at even steps along the curve.

        Args:
            sample_count: S, an integer or an int32 scalar. Inliers repeat if there are fewer.

        Returns:
            `[B, S, C]`.
        """
        sample_indices = ops.arange(sample_count, dtype="int32")[None]
        indices = scale_indices(sample_indices, self.counts, sample_count)
        return outliers.take_points(self.points, indices, ops)

    def restore_order(self, values: Tensor) -> Tensor:
        """Gives each inlier the values of its last sample, or else of the preceding sample.

        Args:
            values: `[B, S, F]`, one row for each point that `resample` returned.

        Returns:
            `[B, N, F]` in the input order. The rows of outliers are arbitrary.
        """
        sample_count = ops.shape(values)[1]
        reversed_ranks = ops.maximum(self.counts - 1 - invert_permutation(self.order), 0)
        indices = sample_count - 1 - scale_indices(reversed_ranks, sample_count, self.counts)
        return outliers.take_points(values, indices, ops)


def _replace_masked_out(points: Tensor, mask: Tensor) -> Tensor:
    """Replaces the points `[B, N, 3]` outside `mask` by one inside it, or by 0 if it is empty."""
    points = ops.where(mask[..., None], points, 0.0)
    first_indices = ops.argmax(ops.cast(mask, "int32"), axis=1)[:, None]
    return ops.where(mask[..., None], points, outliers.take_points(points, first_indices, ops))


def _permute_values(values: Tensor, order: Tensor) -> Tensor:
    return gather_points(values[..., None], order)[..., 0]


def sort_inliers(points: Tensor, inlier_mask: Tensor) -> SortedInliers:
    """Sorts the inliers along the Hilbert curve of their own bounding cube.

    Args:
        points: float32 `[B, N, C]`, coordinates first.
        inlier_mask: bool `[B, N]`.

    Returns:
        The sorted clouds.
    """
    coordinates = _replace_masked_out(points[..., :3], inlier_mask)
    order = hilbert.argsort(coordinates)
    inliers_first = outliers.argsort_masked_first(_permute_values(inlier_mask, order), ops)
    order = _permute_values(order, inliers_first)
    points = ops.concatenate([coordinates, points[..., 3:]], axis=2)
    counts = ops.maximum(outliers.count_true(inlier_mask, ops), 1)
    return SortedInliers(gather_points(points, order), order, counts)


def find_shape_inliers(points: Tensor) -> Tensor:
    """Marks the points of each shape that are neither invalid nor outliers.

    Args:
        points: float32 `[B, N, 3]` in any order.

    Returns:
        bool `[B, N]`.
    """
    valid_mask = outliers.mask_valid_points(points, ops)
    points = _replace_masked_out(ops.stop_gradient(points), valid_mask)
    order = hilbert.argsort(points)
    inlier_mask = outliers.mask_sorted_shapes(
        gather_points(points, order), _permute_values(valid_mask, order), ops
    )
    return _permute_values(inlier_mask, invert_permutation(order))


def find_scene_clusters(points: Tensor, length: float, max_clusters: int) -> Tensor:
    """Splits each scene into clusters that are too far apart to be each other's context.

    Args:
        points: float32 `[B, N, 3]` in any order, with z up.
        length: the scene's length scale, 40 voxels.
        max_clusters: the maximum number of clusters per scene.

    Returns:
        int32 `[B, N]`: each point's cluster, from 0 for the densest, or -1 for an outlier.
    """
    valid_mask = outliers.mask_valid_points(points, ops)
    points = _replace_masked_out(ops.stop_gradient(points), valid_mask)
    # Periodic coordinates bound the curve's cube, so a distant point cannot coarsen the sort.
    period = _SORT_PERIOD * length
    order = hilbert.argsort(points - period * ops.floor(points / period + 0.5))
    points, valid_mask = gather_points(points, order), _permute_values(valid_mask, order)
    main_mask = outliers.mask_sorted_scenes(points, valid_mask, length, True, ops)
    cluster_ids = ops.where(main_mask, 0, -1)

    def has_candidates(cluster_id: Tensor, cluster_ids: Tensor) -> Tensor:
        remaining_counts = outliers.count_true(valid_mask & (cluster_ids < 0), ops)
        has_enough_points = ops.max(remaining_counts) >= outliers.MIN_CLUSTER_POINTS
        has_previous = ops.equal(ops.max(cluster_ids), cluster_id - 1)
        return has_enough_points & has_previous & (cluster_id < max_clusters)

    def add_cluster(cluster_id: Tensor, cluster_ids: Tensor) -> tuple[Tensor, Tensor]:
        remaining_mask = valid_mask & (cluster_ids < 0)
        mask = outliers.mask_sorted_scenes(points, remaining_mask, length, False, ops)
        return cluster_id + 1, ops.where(mask, cluster_id, cluster_ids)

    if max_clusters > 1:
        _, cluster_ids = ops.while_loop(has_candidates, add_cluster, (1, cluster_ids))
    return _permute_values(cluster_ids, invert_permutation(order))
