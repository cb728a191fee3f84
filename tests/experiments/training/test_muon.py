import keras
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from experiments.training.muon import Muon, orthogonalize_matrix


@given(st.integers(8, 12), st.integers(30, 40), st.booleans(), st.sampled_from([1e-6, 1, 1e4]))
def test_orthogonalize_matrix_keeps_singular_vectors_and_sets_values_near_one(
    row_count, column_count, is_transposed, scale
):
    rng = np.random.default_rng(row_count)
    matrix = rng.normal(0, scale, (row_count, column_count)).astype("f4")
    matrix = matrix.T if is_transposed else matrix
    u, _, vt = np.linalg.svd(matrix, full_matrices=False)
    sigma = u.T @ orthogonalize_matrix(keras.ops.convert_to_tensor(matrix)).numpy() @ vt.T
    np.testing.assert_allclose(sigma, np.diag(np.diag(sigma)), atol=1e-3)
    np.testing.assert_allclose(np.diag(sigma), 0.92, atol=0.25)


def test_muon_orthogonalizes_kernel_updates_and_matches_adam_on_biases():
    kernel_gradient = np.diag(np.geomspace(1, 50, 8)).astype("f4").reshape(2, 4, 8)
    gradients = [kernel_gradient, np.float32([1, -3])]

    def apply_one_step(optimizer):
        variables = [keras.Variable(np.zeros_like(gradient)) for gradient in gradients]
        optimizer.apply(list(map(keras.ops.convert_to_tensor, gradients)), variables)
        return [variable.numpy() for variable in variables]

    kernel, bias = apply_one_step(Muon(0.1))
    _, adam_bias = apply_one_step(keras.optimizers.Adam(0.1))
    np.testing.assert_array_equal(bias, adam_bias)
    expected = -0.1 * 0.2 * 8**0.5 * 0.92 * np.eye(8)
    np.testing.assert_allclose(kernel.reshape(8, 8), expected, rtol=0.3)
