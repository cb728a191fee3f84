"""Segments every point of a scene block, in overlapping tiles, or of one object."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from ml_collections import ConfigDict
from scipy import spatial

from datasets.scenes import tiling
from datasets.transforms import classes
from datasets.transforms.augmentation import apply_linear_transform
from experiments.cli import settings
from experiments.inference import graphs
from ops import hilbert, outliers, rotations, sampling, threads, voxels

_INTERIOR_FRACTION = 0.8  # Of a tile's points. The others are context.
_CONTEXT_WEIGHT = 0.3  # Of a prediction for a context point, relative to an interior point.


class TiledSegmenter:
    """Computes per-point probabilities of `config.classes`, with test-time augmentation.

    Classes named `chair/1`, `chair/2` and `cap/1` are object parts. All parts of one object are
    from one category.

    Args:
        config: a segmentation config.
        forward: maps a batch of sorted tiles to logits `[B, config.data.points, C]`.

    Attributes:
        classes: the C parsed entries of `config.classes`.
        categories: `[C]`, the object category of each class, or "" if it is not a part.
    """

    def __init__(self, config: ConfigDict, forward: graphs.Forward) -> None:
        self.forward = forward
        self.model_config = config.model
        self.tile_size = config.data.points
        self.include_ranks = settings.has_rank_input(config)
        self.classes = classes.parse_classes(config.classes)
        self.trained_with_rotation = config.data.rotate
        self.up_axis = settings.get_network_up_axis(config)
        self.categories = np.array([entry.name.rpartition("/")[0] for entry in self.classes])

    def predict_tile(self, points: np.ndarray) -> np.ndarray:
        """Returns probabilities `[N, C]` for unsorted points `[N, 3 + F]`, N <= `tile_size`."""
        sorted_indices = tiling.pad_sorted_indices(points, self.tile_size)
        example = graphs.make_example(points.take(sorted_indices, axis=0), self.include_ranks)
        sorted_logits = graphs.run_example(self.forward, example)
        logits = np.empty((len(points), sorted_logits.shape[1]), np.float32)
        logits[sorted_indices] = sorted_logits
        exponentials = np.exp(logits.T - logits.T.max(axis=0), order="C")
        return (exponentials / exponentials.sum(axis=0)).T

    def _make_vote_transform(self, vote_index: int) -> np.ndarray:
        """Returns a vote's `[3, 3]` transform. It only scales if training did not rotate."""
        scaling = np.diag(1 + 0.04 * np.sin([vote_index, 2.0 * vote_index, 3.0 * vote_index]))
        if not self.trained_with_rotation:
            return scaling
        angle_step = np.pi / 2 if self.model_config.align else 2.4
        return scaling @ rotations.make_rotation_matrix(angle_step * vote_index, self.up_axis)

    def _downsample_voxels(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns one point per voxel, and each point's voxel index.

        The voxels are in Hilbert order, so that the result does not depend on the input order.
        """
        representative_indices, voxel_indices = voxels.thin(points, self.model_config.voxel)
        order = hilbert.argsort(points[representative_indices, :3])
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(order))
        return points.take(representative_indices[order], axis=0), inverse_order[voxel_indices]

    def _predict_voxels(
        self,
        points: np.ndarray,
        query_indices: np.ndarray,
        report_fraction: Callable[[float], object],
    ) -> np.ndarray:
        """Returns probabilities `[N, C]`, averaged over tiles that cover `query_indices`."""

        def predict_weighted_tile(interior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            tile = tiling.select_tile_with_context(points, query_indices[interior], self.tile_size)
            weights = np.full(len(points), _CONTEXT_WEIGHT, np.float32)
            weights[query_indices[interior]] = 1
            return tile, self.predict_tile(points.take(tile, axis=0)) * weights[tile, None]

        tile_count = 1
        if len(points) > self.tile_size:
            tile_count = math.ceil(len(query_indices) / (_INTERIOR_FRACTION * self.tile_size))
        probability_sums = np.zeros((len(points), len(self.classes)), np.float32)
        interiors = tiling.partition_tiles(points[query_indices], tile_count)
        for batch in itertools.batched(interiors, 4 * threads.THREAD_COUNT, strict=False):
            for tile, probabilities in threads.map_parallel(predict_weighted_tile, batch):
                probability_sums[tile] += probabilities
                report_fraction(1 / len(interiors))
        return probability_sums / np.maximum(probability_sums.sum(axis=1, keepdims=True), 1e-30)

    def segment_scene(
        self,
        points: np.ndarray,
        vote_count: int = 1,
        query_mask: np.ndarray | None = None,
        report_progress: Callable[[float], object] = float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Segments a scene that fits in memory.

        Each vote has its own voxel grid, so several votes resolve boundaries finer than a voxel.

        Args:
            points: float32 `[N, 3 + F]`, finite coordinates with z up. One cluster of a scene,
                as `datasets.scenes.blocks.Blocks` yields it.
            vote_count: the number of test-time augmentation passes.
            query_mask: bool `[N]`, the points to label, at least one. The others are context.
            report_progress: is called after each tile, with its work as a number of query points.

        Returns:
            Probabilities `[K, C]`, and for each point its index into them, `[N]`.
        """
        alignment = np.eye(3)
        if self.model_config.align:
            voxel_points, _ = self._downsample_voxels(points)
            alignment = tiling.estimate_wall_rotation(voxel_points, self.model_config.voxel)
        mean_probabilities = np.float32(0)
        query_count = len(points) if query_mask is None else np.count_nonzero(query_mask)
        for vote_index in range(vote_count):
            transform = alignment @ self._make_vote_transform(vote_index)
            voxel_points, voxel_indices = self._downsample_voxels(
                apply_linear_transform(points, self.model_config.features, transform)
            )
            probabilities = self._predict_voxels(
                voxel_points,
                np.flatnonzero(np.bincount(voxel_indices, query_mask)),
                lambda fraction: report_progress(fraction * query_count / vote_count),
            )
            if vote_count == 1:
                return probabilities, voxel_indices
            mean_probabilities += (probabilities / vote_count).take(voxel_indices, axis=0)
        return np.asarray(mean_probabilities), np.arange(len(points))

    def segment_object(
        self, points: np.ndarray, query_points: np.ndarray, vote_count: int = 1, category: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        """Segments one object from at most `tile_size` of its farthest points, without outliers.

        Args:
            points: float32 `[N, 3 + F]`, finite coordinates.
            query_points: `[M, 3]`, the positions to label.
            vote_count: the number of test-time augmentation passes.
            category: restricts the classes to its parts. The default is the most probable one.

        Returns:
            Probabilities `[K, C]` of the sampled points, and each query's nearest one, `[M]`.
        """
        points = points[outliers.find_shape_inliers(points)]
        points = points.take(hilbert.argsort(points[:, :3]), axis=0)
        points = points[np.r_[True, (points[1:, :3] != points[:-1, :3]).any(axis=1)]]
        if len(points) > self.tile_size:
            points = points[sampling.farthest_points(points[:, :3], self.tile_size)]
        votes = [
            self.predict_tile(apply_linear_transform(points, self.model_config.features, transform))
            for transform in map(self._make_vote_transform, range(vote_count))
        ]
        scores = np.sum(votes, axis=0)
        category_scores = scores.sum(axis=0) @ (self.categories[:, None] == self.categories)
        category = category or self.categories[category_scores.argmax()]
        scores = (scores + 1e-30) * (self.categories == category)
        _, nearest_indices = spatial.KDTree(points[:, :3]).query(query_points)
        return scores / scores.sum(axis=1, keepdims=True), nearest_indices
