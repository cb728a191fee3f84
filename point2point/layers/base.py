"""Base classes and helpers of the layers.

Keras records a layer's constructor arguments as its config, so most layers need no `get_config`.
"""

from typing import Any, Self

import keras

from ops.errors import InputError

Shape = tuple[int | None, ...]

serializable = keras.saving.register_keras_serializable("point2point")


class Block(keras.Layer):
    """Base class of layers that map `[B, N, C]` to `[B, N, filters]`.

    Args:
        filters: the number of output channels. Defaults to C.

    Raises:
        InputError: from `compute_output_shape`, if the input is not of rank 3 with a static C.
    """

    def __init__(self, filters: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters = filters

    def compute_output_shape(self, input_shape: Any) -> Shape:
        if len(input_shape) != 3 or input_shape[-1] is None:
            raise InputError(
                f"{type(self).__name__} expects shape [B, N, C] with a static C, got {input_shape}."
            )
        return (*input_shape[:2], self.filters or input_shape[-1])


class NetworkConfigMixin:
    """Serialises a layer or model whose constructor takes a nested `network`.

    Attributes:
        network: the nested layer or model.
        settings: the other constructor arguments, by name.
    """

    name: str
    network: keras.Layer
    settings: dict[str, Any]

    def get_config(self) -> dict[str, Any]:
        network_config = keras.saving.serialize_keras_object(self.network)
        return {"name": self.name, "network": network_config, **self.settings}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        network = keras.saving.deserialize_keras_object(config["network"])
        return cls(**{**config, "network": network})


def build_sublayer(layer: keras.Layer, input_shape: Any) -> Any:
    """Builds a sublayer immediately, so that a model has all its weights before its first call.

    Args:
        layer: the sublayer. Its weights are created in its own name scope.
        input_shape: the argument of `layer.build`.

    Returns:
        `layer`.
    """
    with keras.name_scope(layer.name, caller=layer):
        layer.build(input_shape)
    return layer
