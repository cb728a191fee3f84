"""PointNet (Qi et al. 2017), without its two alignment networks. It has no config fields."""

from keras import ops
from ml_collections import ConfigDict

from hilbertnet.layers import SharedUnit
from ops.tensor.backend import Tensor


def _apply_shared_mlp(x: Tensor, widths: tuple[int, ...]) -> Tensor:
    for width in widths:
        x = SharedUnit(width)(x)
    return x


def _encode_points(points: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the local features `[B, N, 64]` and the global features `[B, 1024]`."""
    local_features = _apply_shared_mlp(points, (64, 64))
    return local_features, ops.max(_apply_shared_mlp(local_features, (64, 128, 1024)), axis=1)


def build_point_features(model_config: ConfigDict, inputs: list[Tensor]) -> Tensor:
    """Returns the features `[B, N, 128]` of the segmentation network."""
    local_features, global_features = _encode_points(inputs[0])
    return _apply_shared_mlp(SharedUnit(512)(local_features, whole=global_features), (256, 128))


def build_global_features(model_config: ConfigDict, inputs: list[Tensor]) -> Tensor:
    """Returns the max-pooled features `[B, 1024]`."""
    return _encode_points(inputs[0])[1]
