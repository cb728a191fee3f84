"""HilbertNet as a feature extractor for segmentation and classification."""

from keras import ops
from ml_collections import ConfigDict

from hilbertnet import models
from ops.tensor.backend import Tensor


def build_point_features(model_config: ConfigDict, inputs: list[Tensor]) -> Tensor:
    """Returns the features `[B, N, F]` of the backbone that `model_config.hilbertnet` describes."""
    return models.backbone(inputs[0].shape[2], **model_config.hilbertnet)(inputs[0])


def build_global_features(model_config: ConfigDict, inputs: list[Tensor]) -> Tensor:
    """Returns the max-pooled point features, followed by their mean if `hilbertnet.wide` is set."""
    point_features = build_point_features(model_config, inputs)
    max_features = ops.max(point_features, axis=1)
    if not model_config.hilbertnet.wide:
        return max_features
    return ops.append(max_features, ops.mean(point_features, axis=1), axis=1)
