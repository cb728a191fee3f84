"""Distributed training: the choice of strategy, and communication between workers."""

import json
import os

import numpy as np
import tensorflow as tf

from ops.errors import InputError


def choose_strategy() -> tf.distribute.Strategy:
    """Selects the distribution strategy. In a cluster, blocks until all workers have started.

    Returns:
        A strategy over the workers in `TF_CONFIG` if there are several, else over the visible GPUs
        if there are several, else the default strategy.

    Raises:
        InputError: if `TF_CONFIG` is malformed.
    """
    try:
        tf_config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        worker_count = sum(map(len, tf_config.get("cluster", {}).values()))
        if worker_count > 1:
            address = tf_config["cluster"][tf_config["task"]["type"]][tf_config["task"]["index"]]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            'TF_CONFIG must be JSON such as {"cluster": {"worker": ["a:2222", "b:2222"]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from error
    if worker_count > 1:
        print(f"{address} is waiting for all {worker_count} workers.", flush=True)
        return tf.distribute.MultiWorkerMirroredStrategy()
    gpu_count = len(tf.config.list_logical_devices("GPU"))
    return tf.distribute.MirroredStrategy() if gpu_count > 1 else tf.distribute.get_strategy()


def require_divisible(batch_size: int, strategy: tf.distribute.Strategy) -> None:
    """Checks that the global batch divides evenly among the replicas.

    Args:
        batch_size: the global batch size.
        strategy: gives the number of replicas.

    Raises:
        InputError: if `batch_size` is not a multiple of that number.
    """
    replica_count = strategy.num_replicas_in_sync
    if batch_size % replica_count:
        raise InputError(
            f"config.train.batch_size={batch_size} is not divisible by {replica_count} replicas. "
            f"Use a multiple of {replica_count}, or one GPU with CUDA_VISIBLE_DEVICES=0."
        )


class WorkerGroup:
    """The worker processes of a strategy.

    Args:
        strategy: any strategy. Only `MultiWorkerMirroredStrategy` has more than one worker.

    Attributes:
        is_chief: whether this is the one worker that writes files, validates and tests.
        is_single_worker: whether there is no other worker.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.is_chief = strategy.extended.should_checkpoint
        self.is_single_worker = not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)

        def gather_tensor(values: tf.Tensor) -> tf.Tensor:
            return strategy.gather(strategy.run(lambda: values[None]), axis=0)

        self._gather_tensor = tf.function(gather_tensor, autograph=False)

    def gather_values(self, *values: float) -> np.ndarray:
        """All-gathers scalars. Blocks until every worker has called it.

        Args:
            *values: this worker's V scalars.

        Returns:
            float64 `[V, replicas]`, or `[V, 1]` for a single worker.
        """
        local_values = np.array(values, np.float64)
        if self.is_single_worker:
            return local_values[:, None]
        return self._gather_tensor(tf.constant(local_values)).numpy().T

    def wait_for_workers(self) -> None:
        """A barrier: blocks until every worker has called it."""
        self.gather_values(0)
