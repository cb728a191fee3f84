"""The table of networks. To add one, write its module and give it an entry in `NETWORKS`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from ml_collections import ConfigDict

from experiments.cli import settings
from experiments.networks import (
    foldingnet,
    hilbertnet_features,
    neighbour_features,
    point2point_features,
    pointnet,
)
from ops.tensor.backend import Tensor
from point2point import layers, models

# Takes `config.model` and the symbolic inputs, `[features]` or `[features, ranks]`.
FeatureBuilder = Callable[[ConfigDict, list[Tensor]], Tensor]


class Network(NamedTuple):
    """The builders of one architecture. A task that it does not support has None.

    Attributes:
        segmentation: builds per-point features `[B, N, F]`.
        classification: builds global features `[B, F]`.
        reconstruction: the autoencoder class.
        make_head_layer: makes a hidden layer of the classifier's head from its width.
        min_batch_size: for classification. Batch normalisation of pooled features needs two.
    """

    segmentation: FeatureBuilder | None = None
    classification: FeatureBuilder | None = None
    reconstruction: type[models.Autoencoder] | None = None
    make_head_layer: Callable[[int], keras.Layer] = layers.ConvolutionUnit
    min_batch_size: int = 2


NETWORKS = {
    "point2point": Network(
        point2point_features.build_point_features,
        point2point_features.build_global_features,
        models.Autoencoder,
    ),
    "hilbertnet": Network(
        hilbertnet_features.build_point_features, hilbertnet_features.build_global_features
    ),
    "neighbours": Network(
        neighbour_features.build_point_features,
        neighbour_features.build_global_features,
        make_head_layer=functools.partial(layers.Projection, activation="relu"),
        min_batch_size=1,
    ),
    "pointnet": Network(pointnet.build_point_features, pointnet.build_global_features),
    "foldingnet": Network(reconstruction=foldingnet.FoldingNet),
}


def select_builder(config: ConfigDict, task_name: str) -> Callable[..., Any]:
    """Returns the builder that `config.model.network` has for a task.

    Args:
        config: the experiment's config.
        task_name: a field of `Network`.

    Raises:
        InputError: if the network is unknown or does not support the task.
    """
    builders = {
        name: builder
        for name, network in NETWORKS.items()
        if (builder := getattr(network, task_name))
    }
    return settings.select_option(builders, config, "model.network")
