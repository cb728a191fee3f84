"""All backend-specific code, and every private name of Keras, TensorFlow or XLA that we use.

Keras is imported on use, because the XLA flags must be set before TensorFlow loads.
"""

import contextlib
import functools
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

Tensor = Any


def _get_backend_name() -> str:
    import keras

    return keras.backend.backend()


def _prepend_flags(variable: str, *flags: str) -> None:
    """The user's flags come last, so they take precedence."""
    os.environ[variable] = " ".join([*flags, os.environ.get(variable, "")])


def disable_library_fusions() -> None:
    """Selects XLA's native CPU fusions, which run narrow networks faster than YNNPACK's.

    Must be called before TensorFlow is imported.
    """
    _prepend_flags("XLA_FLAGS", "--xla_cpu_experimental_ynn_fusion_type=")


def set_xla_cache_directory(directory: Path) -> None:
    """Enables XLA's persistent cache of CPU executables. Must precede TensorFlow's import.

    Args:
        directory: The directory in which XLA stores and looks up executables.
    """
    _prepend_flags(
        "TF_XLA_FLAGS",
        f"--tf_xla_persistent_cache_directory={shlex.quote(str(directory))}",
        "--tf_xla_persistent_cache_device_types=CPU",
    )


def list_layers(model: Any) -> list[Any]:
    """Lists the layers of a model recursively.

    Args:
        model: A Keras model or layer.

    Returns:
        `model` and all its nested layers, each once.
    """
    return model._flatten_layers()


def get_adam_momentum(optimizer: Any, variable: Any) -> Any:
    """Looks up Adam's first-moment slot for a variable.

    Args:
        optimizer: A built Keras Adam optimizer, or a subclass of it.
        variable: One of the variables with which `optimizer` was built.

    Returns:
        The slot variable, with the shape of `variable`.
    """
    return optimizer._momentums[optimizer._get_variable_index(variable)]


def count_operation_flops(operation: Any) -> int:
    """Looks up TensorFlow's FLOP statistic for one operation.

    Args:
        operation: A `tf.Operation` with static shapes.

    Returns:
        The number of floating-point operations, or 0 if the operation type has no statistic.
    """
    from tensorflow.python.framework import ops as framework

    return framework.get_stats_for_node_def(operation.graph, operation.node_def, "flops").value or 0


def trace_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorates a function so that eager calls run it as a `tf.function`.

    Args:
        function: A function of tensors that needs no AutoGraph.

    Returns:
        The wrapped function on TensorFlow, and `function` itself on other backends.
    """
    if _get_backend_name() != "tensorflow":
        return function
    import tensorflow as tf

    traced_function = tf.function(function, autograph=False)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Inside a graph the body is inlined. The gradient of a nested function would make XLA
        # treat its inputs as compile-time constants, and recompile at every step.
        return (function if tf.inside_function() else traced_function)(*args, **kwargs)

    return cast(Function, call)


@functools.cache
def compile_function(function: Callable[..., Any], **static_kwargs: Any) -> Callable[..., Any]:
    """Compiles a function with XLA. Equal arguments return the same cached function.

    Args:
        function: A function of tensors.
        **static_kwargs: Hashable keyword arguments of `function`, fixed at compile time.

    Returns:
        A function of the remaining arguments, which compiles once per input shape.
    """
    bound_function = functools.partial(function, **static_kwargs)
    if _get_backend_name() == "jax":
        import jax

        return jax.jit(bound_function)
    import tensorflow as tf

    return tf.function(bound_function, autograph=False, jit_compile=True)


def get_concrete_value(value: Any) -> Any:
    """Reads the value of a tensor, unless it is being traced.

    Args:
        value: A tensor of any backend, a NumPy array, or a Python object.

    Returns:
        `value` as a NumPy array, or None for a symbolic TensorFlow tensor or a JAX tracer.
    """
    import numpy as np

    try:
        return np.asarray(value)
    except NotImplementedError, TypeError:
        return None


def enable_float64() -> contextlib.AbstractContextManager[Any]:
    """Allows float64 tensors, which JAX disallows by default.

    Returns:
        A context manager, which has no effect on other backends.
    """
    if _get_backend_name() != "jax":
        return contextlib.nullcontext()
    import jax

    return jax.enable_x64(True)


def count_replicas() -> int:
    """Counts the replicas of the current `tf.distribute` strategy.

    Returns:
        The count, or 1 on other backends.
    """
    if _get_backend_name() != "tensorflow":
        return 1
    import tensorflow as tf

    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def is_gradient_tape_active() -> bool:
    """Checks whether a TensorFlow gradient tape may be recording.

    Returns:
        False on other backends.
    """
    if _get_backend_name() != "tensorflow":
        return False
    from tensorflow.python.eager import record

    return bool(record.could_possibly_record())


def supports_dynamic_shapes(points: Tensor) -> bool:
    """Tells whether the shape of a result may depend on the values of a tensor.

    Args:
        points: `[B, N, ...]`.

    Returns:
        True in eager execution, and in a TensorFlow graph whose N is unknown.
    """
    if _get_backend_name() == "jax":
        import jax

        return not isinstance(points, jax.core.Tracer)
    import tensorflow as tf

    return points.shape[1] is None or tf.executing_eagerly()


def apply_optimization_barrier(x: Tensor) -> Tensor:
    """Prevents XLA from fusing the producer of a tensor with its consumers. Not differentiable.

    Args:
        x: A tensor of any shape.

    Returns:
        `x` behind an optimisation barrier under TensorFlow's XLA, and `x` itself otherwise.
    """
    if _get_backend_name() != "tensorflow":
        return x
    import tensorflow as tf
    from tensorflow.compiler.tf2xla.python import xla

    if tf.__internal__.get_enclosing_xla_context() is None:
        return x
    return tf.ensure_shape(xla.optimization_barrier(x)[0], x.shape)


def convolve_rows(image: Tensor, kernel: Tensor, dilation: int) -> Tensor:
    """Computes a 2D convolution with "same" padding and stride 1, dilated along the width only.

    Args:
        image: `[B, H, W, C]` input.
        kernel: `[KH, KW, C, F]` weights.
        dilation: The dilation rate along W.

    Returns:
        `[B, H, W, F]`.
    """
    if _get_backend_name() != "tensorflow":
        from keras import ops

        return ops.conv(image, kernel, 1, "same", "channels_last", (1, dilation))
    import tensorflow as tf

    # `ops.conv` dilates through space-to-batch and batch-to-space, which doubles the time.
    return tf.nn.conv2d(image, kernel, 1, "SAME", dilations=(1, dilation))
