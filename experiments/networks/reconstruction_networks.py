"""Builds the autoencoder that `config.model` describes."""

from ml_collections import ConfigDict

from experiments.cli import settings
from experiments.networks import table
from point2point import models


def build_reconstruction_network(config: ConfigDict) -> models.Autoencoder:
    """Builds an autoencoder of sorted points. `models.Reconstructor` adapts it to raw points.

    Args:
        config: a reconstruction config.

    Returns:
        A model from sorted points `[B, N, 3]` to points `[B, config.data.points, 3]`.

    Raises:
        InputError: if `config.model.network` has no autoencoder, or a model field is invalid.
    """
    autoencoder_class = table.select_builder(config, "reconstruction")
    options = {**config.model, "second_curve": settings.has_rank_input(config)}
    del options["network"]
    return autoencoder_class(points=config.data.points, **options)
