import numpy as np
import tensorflow as tf

from datasets import pipeline
from ops import hilbert
from point2point.layers.ordering import make_network_inputs

RECORDS = [{"id": index} for index in range(6)]


def add_noise(record, rng):
    return {"value": np.float32(record["id"] + rng.random())}


def take_training_values(batch_count, **options):
    batches = pipeline.make_training_batches(RECORDS, add_noise, 4, **options)
    return np.concatenate([batch["value"] for batch in batches.take(batch_count)])


def test_training_batches_reshuffle_all_records_each_epoch():
    first_epoch, second_epoch = take_training_values(3).astype(int).reshape(2, 6).tolist()
    assert sorted(first_epoch) == sorted(second_epoch) == list(range(6))
    assert first_epoch != second_epoch


def test_training_batches_depend_only_on_seed_and_step():
    resumed_values = take_training_values(2, start_step=3)
    np.testing.assert_array_equal(resumed_values, take_training_values(5)[12:])
    assert not np.array_equal(take_training_values(2, seed=1), take_training_values(2))


def test_training_batches_shard_the_global_batch_across_workers():
    shards = [
        take_training_values(4, context=tf.distribute.InputContext(2, worker, 4)).reshape(2, 2)
        for worker in (0, 1)
    ]
    np.testing.assert_array_equal(np.hstack(shards).ravel(), take_training_values(2))


def test_evaluation_batches_mark_each_record_valid_once():
    batches = pipeline.make_evaluation_batches(RECORDS, add_noise, 4)
    valid_ids = [int(value) for batch in batches for value in batch["value"][batch["valid"]]]
    assert valid_ids == list(range(6))


def test_second_curve_ranks_match_those_of_the_exported_model(rng):
    points = hilbert.sort(rng.normal(size=(300, 3)).astype("f4"))
    np.testing.assert_array_equal(
        make_network_inputs(tf.constant(points[None]), True)[1][0],
        hilbert.compute_second_ranks(points),
    )
