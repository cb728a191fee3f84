"""One training step, on one device or several."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from experiments.inference import graphs
from experiments.tasks.base import Task
from ops.tensor import backend
from ops.tensor.batch_norm import BatchNormalised


def make_step(
    task: Task,
    network: keras.Model,
    optimizer: keras.optimizers.Optimizer,
    strategy: tf.distribute.Strategy,
) -> Callable[[Any, tf.Tensor], dict[str, tf.Tensor]]:
    """Builds the graph function that applies one optimizer update.

    Args:
        task: provides the losses and `config.train`.
        network: the network to train. `config.train.settled` freezes its batch norm statistics.
        optimizer: built for the network's trainable variables.
        strategy: the strategy in whose scope `network` and `optimizer` were created.

    Returns:
        A function of a distributed batch and a scalar learning rate. It returns the task's losses
        as means over the global batch, and `gradient_norm`, summed over the replicas.
    """
    batch_size = task.config.train.batch_size
    replica_count = strategy.num_replicas_in_sync
    for layer in backend.list_layers(network):
        if isinstance(layer, BatchNormalised):
            layer.freeze_batch_norm = task.config.train.settled

    def run_replica_step(batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            outputs = network(graphs.select_inputs(batch), training=True)
            losses = task.compute_losses(batch, outputs)
            mean_losses = {
                name: tf.reduce_sum(tf.cast(value, tf.float32)) / batch_size
                for name, value in losses.items()
            }
        gradients = tape.gradient(mean_losses["loss"], network.trainable_variables)
        optimizer.apply(gradients, network.trainable_variables)
        # On a CPU, XLA runs these dot products far faster than `tf.linalg.global_norm`.
        flat_gradients = [tf.reshape(gradient, (1, -1)) for gradient in gradients]
        squared_norm = tf.add_n(
            [tf.matmul(flat, flat, transpose_b=True) for flat in flat_gradients]
        )
        return {**mean_losses, "gradient_norm": tf.sqrt(squared_norm[0, 0])}

    def run_step(batch: Any, learning_rate: tf.Tensor) -> dict[str, tf.Tensor]:
        optimizer.learning_rate = learning_rate
        if replica_count == 1:
            return run_replica_step(batch)
        results = strategy.run(run_replica_step, (batch,))
        return {name: strategy.reduce("SUM", value, axis=None) for name, value in results.items()}

    # XLA cannot compile synchronised batch norm, so with several replicas only the loss uses it.
    jit_compile = task.config.train.xla and replica_count == 1
    return tf.function(run_step, autograph=False, jit_compile=jit_compile)
