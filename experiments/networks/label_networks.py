"""Builds the segmentation or classification network that `config.model` describes."""

import dataclasses

import keras
from keras import ops
from ml_collections import ConfigDict

from datasets.transforms import features
from experiments.cli import settings
from experiments.networks import point2point_features, table
from experiments.networks.neighbour_features import LENGTH_SCALE_VOXELS
from ops.tensor.backend import Tensor
from point2point import layers

HEAD = "head"  # The name of the logits layer, which fine-tuning replaces.


def _build_inputs(
    config: ConfigDict, channel_count: int, normalisation: layers.Normalise
) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the model's inputs, and the preprocessed inputs of its feature extractor."""
    options = dataclasses.replace(
        point2point_features.read_backbone_options(config.model),
        second_curve=settings.has_rank_input(config),
    )
    points, *ranks = inputs = options.make_inputs(channel_count)
    x = normalisation(points)
    if config.model.local_shape:
        local_moments = layers.LocalShape(name="local_shape")([x[..., :3], *ranks])
        x = ops.concatenate([x, local_moments], axis=2)
    if config.model.octaves:
        x = ops.concatenate([x, layers.Waves(config.model.octaves)(x[..., :3])], axis=2)
    return inputs, [x, *ranks]


def _attach_head(config: ConfigDict, inputs: list[Tensor], x: Tensor) -> keras.Model:
    logits = keras.layers.Dense(len(config.classes), name=HEAD, dtype="float32")(x)
    return keras.Model(inputs if len(inputs) > 1 else inputs[0], logits, name=config.task)


def build_segmentation_network(config: ConfigDict) -> keras.Model:
    """Builds input normalisation, a per-point feature extractor and a linear head.

    Args:
        config: a segmentation config, with `classes`, `model.features` and `model.voxel` resolved.

    Returns:
        A model from sorted coordinates and features `[B, N, 3 + F]` to logits `[B, N, classes]`.

    Raises:
        InputError: if `config.model.network` cannot segment, or a model field is invalid.
    """
    build_features = table.select_builder(config, "segmentation")
    model_config = config.model
    length_scale = 0.0 if model_config.objects else LENGTH_SCALE_VOXELS * model_config.voxel
    normalisation = layers.Normalise(
        length_scale, model_config.features, model_config.means, model_config.spreads
    )
    channel_count = 3 + len(features.list_feature_fields(model_config.features))
    inputs, preprocessed_inputs = _build_inputs(config, channel_count, normalisation)
    return _attach_head(config, inputs, build_features(model_config, preprocessed_inputs))


def build_classification_network(config: ConfigDict) -> keras.Model:
    """Builds input normalisation, a global feature extractor and a three-layer MLP head.

    Args:
        config: a classification config, with `classes` resolved.

    Returns:
        A model from sorted points `[B, N, 3]` to logits `[B, classes]`.

    Raises:
        InputError: if `config.model.network` cannot classify, or a model field is invalid.
    """
    build_features = table.select_builder(config, "classification")
    inputs, preprocessed_inputs = _build_inputs(config, 3, layers.Normalise())
    x = build_features(config.model, preprocessed_inputs)[:, None]
    make_head_layer = table.NETWORKS[config.model.network].make_head_layer
    for width in (config.model.head, 256):
        x = keras.layers.Dropout(config.train.dropout)(make_head_layer(width)(x))
    return _attach_head(config, inputs, x[:, 0])
