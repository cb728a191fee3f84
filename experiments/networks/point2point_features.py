"""Point2Point as a feature extractor for segmentation and classification."""

import dataclasses

from keras import ops
from ml_collections import ConfigDict

from ops.tensor.backend import Tensor
from point2point import layers
from point2point.models import backbones

_STRIDES = (4, 4, 4)


def read_backbone_options(model_config: ConfigDict) -> backbones.Options:
    """Returns the fields of `config.model` that `backbones.Options` has."""
    fields = dataclasses.fields(backbones.Options)
    return backbones.Options(*(model_config[field.name] for field in fields))


def build_point_features(model_config: ConfigDict, inputs: list[Tensor]) -> Tensor:
    """Returns the features `[B, N, F]` of the full backbone."""
    options = read_backbone_options(model_config)
    network = backbones.backbone(channels=inputs[0].shape[2], **vars(options))
    return network(inputs if model_config.second_curve else inputs[0])


def build_global_features(model_config: ConfigDict, inputs: list[Tensor]) -> Tensor:
    """Returns `[B, 512]`: the two coarsest levels of the contracting path, max-pooled."""
    options = read_backbone_options(model_config)
    levels = backbones.build_contracting_path(inputs, options, _STRIDES, 3)
    projections = [layers.ConvolutionUnit(256)(level.features) for level in levels[-2:]]
    return ops.concatenate([ops.max(x, axis=1) for x in projections], axis=1)
