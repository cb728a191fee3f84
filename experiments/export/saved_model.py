"""Exports a trained model as a .keras file and as a SavedModel."""

from collections.abc import Callable, Mapping
from pathlib import Path

import keras
import tensorflow as tf

from datasets.writing import write_atomically
from experiments.artifacts.workdir import Workdir
from experiments.inference import graphs

# A served function and its input signature.
Endpoint = tuple[Callable[..., dict[str, tf.Tensor]], list[tf.TensorSpec]]


def export_model(model: keras.Model, endpoints: Mapping[str, Endpoint], workdir: Workdir) -> None:
    """Writes the .keras file and the SavedModel of `workdir`. See `export_saved_model`."""
    with write_atomically(workdir.model_file) as temporary_path:
        model.save(temporary_path)
    export_saved_model(model, endpoints, workdir.saved_model_directory)


def export_saved_model(
    model: keras.Model, endpoints: Mapping[str, Endpoint], output_directory: Path
) -> None:
    """Writes a SavedModel that runs with TensorFlow alone.

    Args:
        model: its current weights become constants of the graphs.
        endpoints: the functions to serve, by name. `serve` is the `serving_default` signature.
        output_directory: is replaced atomically.
    """
    module = tf.Module()
    signatures = {}
    for name, (function, input_signature) in endpoints.items():
        signatures[name] = tf.function(
            graphs.freeze_weights(function, model), input_signature=input_signature, autograph=False
        )
        setattr(module, name, signatures[name])
    signatures["serving_default"] = signatures.pop("serve")
    with write_atomically(output_directory) as temporary_path:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, str(temporary_path), signatures, options)
