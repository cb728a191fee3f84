"""The neighbour network as a feature extractor for segmentation and classification."""

from keras import ops
from ml_collections import ConfigDict

from ops.tensor.backend import Tensor
from point2point import layers, models

LENGTH_SCALE_VOXELS = 40  # A scene's normalised coordinates are in units of this many voxels.
_OBJECT_SPACING = 1 / 16  # Between 1,024 points on a typical surface in the unit ball.


def _apply_backbone(model_config: ConfigDict, x: Tensor, per_point: bool) -> Tensor:
    """A scene's x and y are arbitrary, so only its height is a feature."""
    is_object, options = model_config.get("objects", True), model_config.neighbours
    positions = x[..., :3] * (1 / _OBJECT_SPACING if is_object else LENGTH_SCALE_VOXELS)
    # With a constant channel, layer normalisation keeps the magnitude of the other ones.
    channels = [positions, ops.ones_like(x[..., :1]), x if is_object else x[..., 2:]]
    x = ops.concatenate(channels, axis=2)
    backbone = models.build_neighbour_backbone(
        x.shape[2], options.widths, options.depths, options.count, options.drop_path, per_point
    )
    return backbone(x)


def build_point_features(model_config: ConfigDict, inputs: list[Tensor]) -> Tensor:
    """Returns the features `[B, N, F]` of the U-Net that `model_config.neighbours` describes."""
    return _apply_backbone(model_config, inputs[0], per_point=True)


def build_global_features(model_config: ConfigDict, inputs: list[Tensor]) -> Tensor:
    """Returns the maximum and the mean of the encoder's coarsest level, widened to `head`."""
    x = _apply_backbone(model_config, inputs[0], per_point=False)
    x = layers.Projection(model_config.head, "relu", name="global_features")(x)
    return ops.append(ops.max(x, axis=1), ops.mean(x, axis=1), axis=1)
