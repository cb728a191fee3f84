"""`tf.data` pipelines that augment, sample and sort records into batches.

A training batch is a pure function of the seed and the step. A run therefore resumes exactly, and
any number of replicas see the same examples, with no iterator to checkpoint.
"""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from datasets.transforms.subsets import Record

Example = dict[str, np.ndarray]
Transform = Callable[[Record, np.random.Generator], Example]


def _map_batches(
    batch_indices: tf.data.Dataset, iter_examples: Callable[[int], Iterable[Example]]
) -> tf.data.Dataset:
    """Maps each index to its stacked examples, in parallel. Batch 0 fixes shapes and dtypes."""

    def stack_examples(batch_index: int) -> dict[str, np.ndarray]:
        examples = list(iter_examples(int(batch_index)))
        return {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    template = stack_examples(0)
    dtypes = [tf.as_dtype(value.dtype) for value in template.values()]

    def load_batch(batch_index: tf.Tensor) -> dict[str, tf.Tensor]:
        values = tf.numpy_function(
            lambda index: list(stack_examples(index).values()), [batch_index], dtypes
        )
        values = tf.nest.flatten(values)
        return {
            key: tf.ensure_shape(value, template[key].shape)
            for key, value in zip(template, values, strict=True)
        }

    load_without_autograph = tf.autograph.experimental.do_not_convert(load_batch)
    return batch_indices.map(
        load_without_autograph, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True
    ).prefetch(2)


def make_training_batches(
    records: Sequence[Record],
    transform: Transform,
    batch_size: int,
    seed: int = 0,
    start_step: int = 0,
    context: tf.distribute.InputContext | None = None,
) -> tf.data.Dataset:
    """Creates an infinite dataset of training batches, reshuffled in each epoch.

    Args:
        records: the training split.
        transform: maps a record and a random generator to an example, whose arrays have fixed
            shapes. It is called from several threads.
        batch_size: the global batch size.
        seed: determines the shuffling and the generator of each example.
        start_step: the step of the first batch.
        context: in distributed training, identifies this worker. Each step then gives one batch
            for each of its replicas, in replica order.

    Returns:
        Dicts with the keys of an example, each of shape `[per_replica_batch_size, ...]`.

    Raises:
        ValueError: if `batch_size` is not a multiple of the number of replicas.
    """
    context = context or tf.distribute.InputContext()
    per_replica_batch_size = context.get_per_replica_batch_size(batch_size)
    local_replica_count = context.num_replicas_in_sync // context.num_input_pipelines

    @functools.lru_cache(maxsize=4)
    def make_permutation(epoch: int) -> np.ndarray:
        return np.random.default_rng([seed, 0, epoch]).permutation(len(records))

    def iter_examples(batch_index: int) -> Iterable[Example]:
        step, local_replica = divmod(batch_index, local_replica_count)
        replica = context.input_pipeline_id * local_replica_count + local_replica
        start_index = step * batch_size + replica * per_replica_batch_size
        for example_index in range(start_index, start_index + per_replica_batch_size):
            epoch, index_in_epoch = divmod(example_index, len(records))
            record = records[int(make_permutation(epoch)[index_in_epoch])]
            yield transform(record, np.random.default_rng([seed, 1, example_index]))

    batch_indices = tf.data.Dataset.range(start_step * local_replica_count, 2**62)
    return _map_batches(batch_indices, iter_examples)


def make_evaluation_batches(
    records: Sequence[Record], transform: Transform, batch_size: int
) -> tf.data.Dataset:
    """Creates a deterministic dataset with every record once, in order.

    Args:
        records: the split to evaluate.
        transform: as for `make_training_batches`. Its generator is seeded by the example's index.
        batch_size: the size of every batch. The last batch is padded with the last record.

    Returns:
        Dicts with the keys of an example, each of shape `[batch_size, ...]`, and `valid`, bool
        `[batch_size]`, which is false for padding.
    """

    def iter_examples(batch_index: int) -> Iterable[Example]:
        for example_index in range(batch_index * batch_size, (batch_index + 1) * batch_size):
            record = records[min(example_index, len(records) - 1)]
            yield {
                **transform(record, np.random.default_rng(example_index)),
                "valid": np.array(example_index < len(records)),
            }

    return _map_batches(tf.data.Dataset.range(-(-len(records) // batch_size)), iter_examples)
