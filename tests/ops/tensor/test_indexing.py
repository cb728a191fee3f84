import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st

from ops import sampling
from ops.even_spacing import scale_indices
from ops.tensor.indexing import make_even_indices

MAX_OUTPUT_COUNT = 2**24
MAX_INT32 = 2**31 - 1


@given(st.integers(0, MAX_INT32), st.integers(1, MAX_OUTPUT_COUNT))
@example(MAX_INT32, MAX_OUTPUT_COUNT)
@example(MAX_OUTPUT_COUNT - 1, MAX_OUTPUT_COUNT)
@example(MAX_INT32, 1)
def test_scale_indices_in_int32_matches_python_integers(input_count, output_count):
    indices = np.linspace(0, output_count - 1, 101).astype("i4")
    actual = scale_indices(indices, np.int32(input_count), np.int32(output_count))
    assert actual.dtype == np.int32
    assert actual.tolist() == [index * input_count // output_count for index in indices.tolist()]


@pytest.mark.parametrize(
    ("input_count", "output_count"), [(5, 7), (40_000, 65_536), (3_000_001, 100_003)]
)
def test_make_even_indices_matches_python_integers(input_count, output_count):
    expected = [index * input_count // output_count for index in range(output_count)]
    for convert in (int, tf.constant):
        actual = make_even_indices(convert(input_count), convert(output_count))
        assert actual.dtype == tf.int32 and actual.numpy().tolist() == expected
    assert sampling.make_even_indices(input_count, output_count).tolist() == expected
