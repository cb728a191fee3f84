"""Occupancy prediction: the three methods of section VII, and one that merges several scans.

The multi-scan method reads views: the past scans aligned to the predicted sensor pose, then the
latest scans unaligned, then the latest scan with its ground removed after alignment.
"""

from typing import Any

import keras
from keras import ops

from ops.errors import InputError
from ops.hilbert import tensor as hilbert
from ops.tensor.backend import Tensor
from ops.tensor.indexing import gather_points, invert_permutation
from point2point import layers
from point2point.layers.base import serializable
from point2point.layers.ordering import make_network_inputs
from point2point.models import backbones
from point2point.models.wrapper import Wrapper

# The number of scans that each of the paper's methods reads.
PAPER_METHODS = {"cloud_to_cloud": 1, "cloud_to_difference": 1, "difference_to_difference": 2}
# The latest scans are also passed in their own sensor frame, since some objects move with it.
UNALIGNED_SCAN_COUNT = 2
# The three views of the latest scan: aligned, unaligned and motion-compensated.
PROPOSAL_VIEW_INDICES = (-2 - UNALIGNED_SCAN_COUNT, -2, -1)
# The typical displacement between scans, in units of the extent: about a metre.
_DISPLACEMENT_SCALE = 0.03


def _apply_backbone(x: Tensor, ranks: list[Tensor], option_values: dict[str, Any]) -> Tensor:
    network = backbones.backbone(channels=x.shape[2], dimensions=2, **option_values)
    return network([x, *ranks] if ranks else x)


def _apply_head(features: Tensor, width: int) -> Tensor:
    kernel_initializer = keras.initializers.VarianceScaling(1e-2)
    return keras.layers.Dense(
        width, kernel_initializer=kernel_initializer, name="head", dtype="float32"
    )(features)


def translator(method: str, matching: bool = False, **option_values: Any) -> keras.Model:
    """Builds the network of one of the paper's three methods for predicting the next scan.

    Args:
        method: a key of `PAPER_METHODS`.
        matching: for "difference_to_difference", whether to subtract from each point its nearest
            point in the previous scan, instead of the point with the same index.
        **option_values: the fields of `backbones.Options`.

    Returns:
        A model from a sorted scan `[B, N, 2]` in [-1, 1] to the next scan `[B, N, 2]`. For
        "difference_to_difference" the input is `[B, N, 4]`, with the sorted previous scan in the
        last two channels.

    Raises:
        InputError: if `method` is unknown or an option is invalid.
    """
    if method not in PAPER_METHODS:
        raise InputError(f"`method` must be one of {list(PAPER_METHODS)}, got {method!r}.")
    options = backbones.Options(**option_values)
    scans, *ranks = inputs = options.make_inputs(2 * PAPER_METHODS[method])
    x = current_scan = scans[..., :2]
    if method == "difference_to_difference":
        x = layers.Differences(matching, name="differences")([current_scan, scans[..., 2:]])
    y = _apply_head(_apply_backbone(x, ranks, option_values), 2)
    next_scan = y if method == "cloud_to_cloud" else current_scan + _DISPLACEMENT_SCALE * y
    return keras.Model(inputs if ranks else scans, next_scan, name=method)


def build_multi_scan_predictor(scan_count: int, **option_values: Any) -> keras.Model:
    """Builds a network that displaces and scores candidate points for the next scan.

    The candidates are the points of the three views in `PROPOSAL_VIEW_INDICES`.

    Args:
        scan_count: the number of aligned past scans.
        **option_values: the fields of `backbones.Options`.

    Returns:
        A model from `[candidates, views]`, or with `second_curve` `[candidates, ranks, views]`, to
        `[B, M, 3]`: each candidate's new coordinates and its score. `candidates` is one sorted
        cloud `[B, M, 5]` of coordinates in [-1, 1] and a one-hot encoding of the source view.
        `views` is `[B, scan_count + 3, N, 2]`, in the order of `Forecaster.make_views`.

    Raises:
        InputError: if an option is invalid.
    """
    options = backbones.Options(**option_values)
    candidates, *ranks = options.make_inputs(2 + len(PROPOSAL_VIEW_INDICES))
    view_count = scan_count + UNALIGNED_SCAN_COUNT + 1
    views = keras.Input((view_count, None, 2), dtype="float32", name="views")
    points = candidates[..., :2]
    squared_range = ops.sum(ops.square(points), axis=2, keepdims=True)
    border_proximity = ops.power(ops.max(ops.abs(points), axis=2, keepdims=True), 16)
    densities = layers.ScanDensities(name="densities")([points, views])
    point_features = layers.ConvolutionUnit(48, name="embedding")(
        ops.concatenate([candidates, densities, squared_range, border_proximity], axis=2)
    )
    point_features = layers.ConvolutionUnit(30, name="own")(point_features)
    backbone_input = keras.layers.Concatenate(dtype="float32")([points, point_features])
    context = _apply_backbone(backbone_input, ranks, option_values)
    x = layers.ConvolutionUnit(48, name="joined")(ops.concatenate([point_features, context], 2))
    y = _apply_head(x, 3)
    displaced_points = points + _DISPLACEMENT_SCALE / 3 * y[..., :2]
    proposals = ops.concatenate([displaced_points, 2 * y[..., 2:]], axis=2)
    return keras.Model([candidates, *ranks, views], proposals, name="merged")


def _select_latest_scans(scans: Tensor, scan_count: int) -> list[Tensor]:
    """Returns the last `scan_count` of `[B, T, N, 2]`, repeating the oldest if T is smaller."""
    start_index = ops.shape(scans)[1] - scan_count
    return [scans[:, ops.maximum(start_index + index, 0)] for index in range(scan_count)]


@serializable
class Forecaster(Wrapper):
    """Predicts the next 2D scan from past ones.

    Maps scans `[B, T, N, 2]` in metres, oldest first, to the next scan `[B, N, 2]`.

    Args:
        network: the result of `translator` or `build_multi_scan_predictor`.
        extent: half the side length of the square around the sensor, in metres.
        name: the model's name.
    """

    def __init__(self, network: keras.Model, extent: float = 30.0, name: str | None = None) -> None:
        super().__init__(network, name, extent=extent)
        self.extent = extent
        self.is_multi_scan = network.outputs[0].shape[2] == 3
        self.second_curve = len(network.inputs) - self.is_multi_scan > 1

    def make_views(
        self, scans: Tensor, unaligned_scans: Tensor, motion_compensated_scan: Tensor
    ) -> list[Tensor]:
        """Selects and scales the views that a multi-scan network reads.

        Args:
            scans: `[B, T, N, 2]`, aligned to the next scan.
            unaligned_scans: `[B, T, N, 2]`, each in its own sensor frame.
            motion_compensated_scan: `[B, N, 2]`.

        Returns:
            Clouds `[B, N, 2]` in units of `extent`: the network's number of latest `scans`, the
            latest `UNALIGNED_SCAN_COUNT` of `unaligned_scans`, and `motion_compensated_scan`.
        """
        scan_count = self.network.inputs[-1].shape[1] - UNALIGNED_SCAN_COUNT - 1
        clouds = [
            *_select_latest_scans(scans, scan_count),
            *_select_latest_scans(unaligned_scans, UNALIGNED_SCAN_COUNT),
            motion_compensated_scan,
        ]
        return [ops.cast(cloud, "float32") / self.extent for cloud in clouds]

    def _predict_from_scans(self, scans: Tensor, training: bool | None) -> Tensor:
        """Runs the network of one of the paper's methods."""
        scan_count = self.network.inputs[0].shape[2] // 2
        clouds = _select_latest_scans(scans / self.extent, scan_count)[::-1]
        orders = [hilbert.argsort(cloud) for cloud in clouds]
        x = ops.concatenate(list(map(gather_points, clouds, orders, strict=True)), axis=2)
        points = self.network(make_network_inputs(x, self.second_curve, 2), training=training)
        return gather_points(points, invert_permutation(orders[0]))

    def _predict_from_views(self, views: list[Tensor], training: bool | None) -> Tensor:
        """Runs a multi-scan network, and returns its N proposals with the highest scores."""
        # Sorting each view first makes even the densities' rounding independent of the input order.
        views = [gather_points(view, hilbert.argsort(view)) for view in views]
        one_hot_codes = ops.unstack(ops.eye(len(PROPOSAL_VIEW_INDICES)))
        tagged_views = [
            ops.concatenate([views[index], ops.ones_like(views[index][..., :1]) * code], axis=2)
            for index, code in zip(PROPOSAL_VIEW_INDICES, one_hot_codes, strict=True)
        ]
        candidates = ops.concatenate(tagged_views, axis=1)
        candidates = gather_points(candidates, hilbert.argsort(candidates[..., :2]))
        inputs = keras.tree.flatten(
            [make_network_inputs(candidates, self.second_curve, 2), ops.stack(views, 1)]
        )
        proposals = self.network(inputs, training=training)
        top_indices = ops.top_k(proposals[..., 2], ops.shape(views[0])[1])[1]
        return ops.take_along_axis(proposals[..., :2], top_indices[..., None], axis=1)

    def call(
        self,
        scans: Tensor,
        unmoved: Tensor | None = None,
        foreseen: Tensor | None = None,
        training: bool | None = False,
    ) -> Tensor:
        """Predicts the next scan. Only a multi-scan network reads `unmoved` and `foreseen`.

        Args:
            scans: `[B, T, N, 2]`. A multi-scan network expects them aligned to the next scan.
            unmoved: `[B, T, N, 2]`, the unaligned scans, each in its own sensor frame. Defaults to
                `scans`, which is less accurate.
            foreseen: `[B, N, 2]`, the motion-compensated latest scan, with its ground removed after
                alignment. Defaults to the last of `scans`, which is less accurate.
            training: whether batch norm runs in training mode.

        Returns:
            `[B, N, 2]` in metres.
        """
        scans = ops.cast(scans, "float32")
        if not self.is_multi_scan:
            return self._predict_from_scans(scans, training) * self.extent
        views = self.make_views(
            scans,
            scans if unmoved is None else unmoved,
            scans[:, -1] if foreseen is None else foreseen,
        )
        return self._predict_from_views(views, training) * self.extent
