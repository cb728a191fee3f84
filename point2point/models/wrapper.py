"""The base class of the exported models."""

from typing import Any

import keras

from point2point.layers.base import NetworkConfigMixin


class Wrapper(NetworkConfigMixin, keras.Model):
    """Base class of models that adapt a network for sorted points to raw points.

    Args:
        network: a built model that takes sorted points.
        name: the model's name.
        **settings: the subclass's other constructor arguments, which are stored in its config.
    """

    def __init__(self, network: keras.Model, name: str | None = None, **settings: Any) -> None:
        super().__init__(name=name, dtype="float32")
        self.network = network
        self.settings = settings
        self.built = True
