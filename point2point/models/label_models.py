"""Models from raw points to class probabilities, per point or per shape."""

import keras
from keras import ops

from ops import outliers
from ops.tensor import backend, inliers
from ops.tensor.backend import Tensor
from point2point.layers.base import serializable
from point2point.layers.features import Normalise
from point2point.layers.ordering import make_network_inputs
from point2point.models.wrapper import Wrapper

_MAX_CLUSTERS = 8  # Per scene.


def _compute_probabilities(
    network: keras.Model, sorted_points: Tensor, training: bool | None
) -> Tensor:
    inputs = make_network_inputs(sorted_points, len(network.inputs) > 1)
    return ops.softmax(network(inputs, training=training))


@serializable
class Classifier(Wrapper):
    """Classifies shapes given as raw points.

    Maps `[B, N, 3]`, in any order, to probabilities `[B, classes]`. Further channels are ignored.
    So are outliers and rows of NaN, by the rule of `ops.outliers`. The networks of
    `experiments.networks` normalise position and scale themselves.

    Args:
        network: a functional model from sorted points `[B, points, 3]` to logits `[B, classes]`.
        points: the number of points that the network receives, evenly spaced along the curve.
        name: the model's name.
    """

    def __init__(self, network: keras.Model, points: int, name: str | None = None) -> None:
        super().__init__(network, name, points=points)
        self.points = points

    def call(self, points: Tensor, training: bool | None = False) -> Tensor:
        points = ops.reshape(ops.cast(points[..., :3], "float32"), (*ops.shape(points)[:2], 3))
        shapes = inliers.sort_inliers(points, inliers.find_shape_inliers(points))
        samples = ops.reshape(shapes.resample(self.points), (-1, self.points, 3))
        return _compute_probabilities(self.network, samples, training)


@serializable
class Segmenter(Wrapper):
    """Classifies each point of a raw cloud.

    Maps coordinates and features `[B, N, C]`, in any order, to probabilities `[B, N, classes]` in
    that order. Trailing feature channels that the input lacks are treated as missing (NaN).

    Outliers and rows of NaN are left out, and get the probability 1 / classes for every class. Up
    to eight distant clusters of a scene are segmented separately, but only the densest one when
    tracing with a static N. A scene's outliers are defined only if `network` has a `Normalise`.

    Args:
        network: a functional model from sorted points `[B, M, C']` to logits `[B, M, classes]`.
        points: the point count used in training. A smaller cloud is upsampled to it by repetition.
        objects: whether a larger cloud is downsampled to `points` too. A skipped point then takes
            the output of the preceding sample along the curve.
        name: the model's name.
    """

    def __init__(
        self, network: keras.Model, points: int, objects: bool = False, name: str | None = None
    ) -> None:
        super().__init__(network, name, points=points, objects=objects)
        self.points = points
        self.objects = objects

    def _find_clusters(self, coordinates: Tensor, max_clusters: int) -> Tensor:
        """Returns each point's cluster `[B, N]`, or -1 for an outlier."""
        lengths = [layer.length for layer in self.network.layers if isinstance(layer, Normalise)]
        if self.objects:
            return ops.where(inliers.find_shape_inliers(coordinates), 0, -1)
        if any(lengths):
            return inliers.find_scene_clusters(coordinates, max(lengths), max_clusters)
        return ops.where(outliers.mask_valid_points(coordinates, ops), 0, -1)

    def _segment_inliers(
        self, points: Tensor, inlier_mask: Tensor, is_dynamic: bool, training: bool | None
    ) -> Tensor:
        """Returns probabilities `[B, N, classes]`, which are 0 outside `inlier_mask [B, N]`."""
        clouds = inliers.sort_inliers(points, inlier_mask)
        if self.objects:
            sample_count = self.points
        elif is_dynamic:
            sample_count = ops.maximum(ops.max(clouds.counts), self.points)
        else:
            sample_count = max(points.shape[1], self.points)
        samples = clouds.resample(sample_count)
        probabilities = _compute_probabilities(self.network, samples, training)
        return ops.where(inlier_mask[..., None], clouds.restore_order(probabilities), 0.0)

    def call(self, rows: Tensor, training: bool | None = False) -> Tensor:
        batch_size, point_count, _ = ops.shape(rows)
        channel_count = self.network.inputs[0].shape[2]
        padded_shape = (batch_size, point_count, channel_count)
        missing_features = ops.full(padded_shape, float("nan"), "float32")
        points = ops.concatenate([ops.cast(rows, "float32"), missing_features], axis=2)
        points = ops.reshape(points[..., :channel_count], padded_shape)

        is_dynamic = backend.supports_dynamic_shapes(points)
        cluster_ids = self._find_clusters(points[..., :3], _MAX_CLUSTERS if is_dynamic else 1)
        if is_dynamic and not self.objects:
            # Each cluster becomes one cloud of a larger batch.
            max_ids = ops.maximum(ops.max(cluster_ids, axis=1, keepdims=True), 0)
            pairs = ops.nonzero(ops.arange(_MAX_CLUSTERS, dtype="int32") <= max_ids)
            cloud_indices, ids = (ops.cast(pairs[axis], "int32") for axis in range(2))
            masks = ops.equal(ops.take(cluster_ids, cloud_indices, axis=0), ids[:, None])
            points = ops.take(points, cloud_indices, axis=0)
            probabilities = self._segment_inliers(points, masks, is_dynamic, training)
            probabilities = ops.segment_sum(probabilities, cloud_indices, batch_size)
        else:
            probabilities = self._segment_inliers(points, cluster_ids >= 0, is_dynamic, training)
        return ops.where(cluster_ids[..., None] >= 0, probabilities, 1 / probabilities.shape[2])
