"""XLA compiles the solver, in several seconds, for each padded size, dimension count, cost, and
choice of `reach` and `accelerate`. The tests share those programs: they use 3D clouds of at most 64
points or of `REAL_POINT_COUNT` points wherever they can.
"""

import functools
from unittest import mock

import numpy as np
import ot
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax, xlogy

from datasets import reading
from datasets.transforms import shapes
from experiments.benchmarks.transport_peers import solve_with_newton
from ops import sampling, sinkhorn
from ops.errors import InputError
from ops.sinkhorn import pair, streaming
from ops.tensor import backend
from point2point import losses
from tests.support import compute_relative_error, compute_with_gradients

REAL_POINT_COUNT = 2048
UTM_OFFSET = np.array([5e5, 5e6, 300])


def solve_with_gradients(x, y, **options):
    return compute_with_gradients(functools.partial(sinkhorn.solve, **options), x, y)


def compute_divergence(x, y, **options):
    return compute_with_gradients(functools.partial(sinkhorn.divergence, **options), x, y)


def solve_uncached(x, y, jit_compile, **options):
    """Traces the solver again, so that it reads patched constants."""

    def compile_function(function, **static_kwargs):
        bound_function = functools.partial(function, **static_kwargs)
        return tf.function(bound_function, autograph=False, jit_compile=jit_compile)

    solve = tf.function(functools.partial(sinkhorn.solve, **options), autograph=False)
    with mock.patch.object(backend, "compile_function", compile_function):
        return compute_with_gradients(solve, x, y)


def compute_plan_gradients(plan, x, y, cost="squared"):
    differences = x[:, None] - y[None]
    terms = plan[..., None] * (2 * differences if cost == "squared" else np.sign(differences))
    return terms.sum(1), -terms.sum(0)


def compute_pot_plan(x, y, epsilon, metric="sqeuclidean", **options):
    masses = ot.unif(len(x)), ot.unif(len(y))
    options = {"numItermax": 20_000, "stopThr": 1e-10, "warn": False, **options}
    return ot.sinkhorn(*masses, cdist(x, y, metric), epsilon, "sinkhorn_log", **options)


def compute_kl_divergence(p, q):
    return (xlogy(p, p / q) - p + q).sum()


@pytest.mark.parametrize(("cost", "metric"), [("squared", "sqeuclidean"), ("l1", "cityblock")])
def test_solve_matches_pot_values_and_gradients(rng, cost, metric):
    x, y = rng.random((17, 3)), rng.random((29, 3)) + 0.3
    plan = compute_pot_plan(x, y, 0.02, metric)
    expected_cost = (plan * cdist(x, y, metric)).sum()
    result, *gradients = solve_with_gradients(x, y, epsilon=0.02, cost=cost, tolerance=1e-5)
    assert result.cost == pytest.approx(expected_cost, rel=1e-4)
    assert result.distance == pytest.approx(
        expected_cost + 0.02 * (xlogy(plan, plan) - plan).sum(), rel=1e-4
    )
    assert result.error < 1e-4
    for actual, expected in zip(gradients, compute_plan_gradients(plan, x, y, cost), strict=True):
        assert compute_relative_error(actual, expected) < 1e-3


@pytest.mark.parametrize("iterations", [1, 7, 60])
def test_solve_without_acceleration_matches_each_pot_iteration(rng, iterations):
    x, y = rng.random((17, 3)), rng.random((29, 3)) + 0.5
    # POT scales columns first, so it solves the transposed problem, offset by half an iteration.
    log_v = np.zeros(29)
    if iterations > 1:
        _, log = compute_pot_plan(y, x, 1e-3, numItermax=iterations - 1, stopThr=0, log=True)
        log_v = log["log_u"]
    plan = softmax(log_v - cdist(x, y, "sqeuclidean") / 1e-3, axis=1) / 17
    result, x_gradient, _ = solve_with_gradients(x, y, iterations=iterations, accelerate=False)
    assert result.iterations == iterations
    assert result.error == pytest.approx(np.abs(plan.sum(0) - 1 / 29).sum(), rel=1e-2)
    assert compute_relative_error(x_gradient, compute_plan_gradients(plan, x, y)[0]) < 1e-3


def test_solve_with_reach_matches_pot_and_ignores_an_outlier(rng):
    x, y = rng.random((17, 3)), np.vstack([rng.random((28, 3)), [2.5, 2.5, 2.5]])
    a, b, costs = ot.unif(17), ot.unif(29), cdist(x, y, "sqeuclidean")
    plan = ot.unbalanced.sinkhorn_unbalanced(
        a, b, costs, 0.05, 0.25, reg_type="kl", stopThr=1e-12, numItermax=9999
    )
    objective = (
        (plan * costs).sum()
        + 0.05 * compute_kl_divergence(plan, np.outer(a, b))
        + 0.25 * (compute_kl_divergence(plan.sum(1), a) + compute_kl_divergence(plan.sum(0), b))
    )
    result, x_gradient, y_gradient = solve_with_gradients(
        x, y, epsilon=0.05, reach=0.5, tolerance=1e-5
    )
    assert result.distance == pytest.approx(objective - 0.05 * (1 + np.log(17 * 29)), rel=1e-3)
    assert compute_relative_error(x_gradient, compute_plan_gradients(plan, x, y)[0]) < 1e-3
    assert np.abs(y_gradient[-1]).max() < 1e-8


@pytest.mark.parametrize("copy_count", [1, 64])
def test_divergence_of_a_repeated_point_from_itself_is_zero(copy_count):
    points = np.tile([0.3, -2.0, 5.0], (copy_count, 1))
    value, x_gradient, y_gradient = compute_divergence(points, points)
    assert value == 0 and not x_gradient.any() and not y_gradient.any()


def test_divergence_of_a_translation_is_its_squared_norm(rng):
    x, shift = rng.random((50, 3)), np.array([0.3, -0.2, 0.1])
    value, _, y_gradient = compute_divergence(x, x + shift)
    assert value == pytest.approx(shift @ shift, rel=1e-4)
    np.testing.assert_allclose(y_gradient, np.tile(2 * shift / 50, (50, 1)), rtol=2e-3)


@pytest.mark.parametrize("accelerate", [True, False])
def test_solve_does_not_underflow_between_distant_points(accelerate):
    result, x_gradient, _ = solve_with_gradients([[0, 0, 0]], [[10, 0, 0]], accelerate=accelerate)
    assert result.cost == pytest.approx(100, rel=1e-5)
    np.testing.assert_allclose(x_gradient, [[-20, 0, 0]], rtol=1e-5)


def test_solve_ignores_masked_points(rng):
    x, y, padding = rng.random((17, 3)), rng.random((29, 3)), np.full((5, 3), 1e6)
    masks = {"x_mask": [np.arange(22) >= 5], "y_mask": [np.arange(34) < 29]}
    result, x_gradient, y_gradient = solve_with_gradients(
        np.vstack([padding, x]), np.vstack([y, padding]), **masks
    )
    expected, expected_x_gradient, _ = solve_with_gradients(x, y)
    assert result.distance == pytest.approx(expected.distance, rel=1e-4)
    assert not x_gradient[:5].any() and not y_gradient[29:].any()
    assert compute_relative_error(x_gradient[5:], expected_x_gradient) < 1e-2


def test_solve_of_float64_clouds_far_from_the_origin_matches_pot(rng):
    x, y = rng.random((17, 3)), rng.random((29, 3)) + 0.3
    plan = compute_pot_plan(x, y, 0.02)
    variables = [tf.Variable(points[None] + UTM_OFFSET) for points in (x, y)]
    with tf.GradientTape() as tape:
        result = sinkhorn.solve(*variables, epsilon=0.02, tolerance=1e-5)
    np.testing.assert_allclose(result.cost, (plan * cdist(x, y, "sqeuclidean")).sum(), rtol=1e-4)
    gradients = tape.gradient(result.distance, variables)
    for actual, expected in zip(gradients, compute_plan_gradients(plan, x, y), strict=True):
        assert compute_relative_error(actual[0].numpy(), expected) < 1e-3


def test_divergence_and_loss_resolve_a_small_translation_far_from_the_origin(rng):
    x, shift = rng.random((1, 50, 3)) + UTM_OFFSET, np.array([0.3, -0.2, 0.1])
    np.testing.assert_allclose(sinkhorn.divergence(x, x + shift), shift @ shift, rtol=1e-4)
    np.testing.assert_allclose(losses.Sinkhorn(debias=True)(x, x + shift), shift @ shift, rtol=1e-4)


def test_solve_returns_zero_for_a_fully_masked_cloud(rng):
    x, y = rng.random((2, 9, 3))
    result, x_gradient, y_gradient = solve_with_gradients(x, y, x_mask=[[False] * 9])
    assert result.distance == 0 and not x_gradient.any() and not y_gradient.any()


@pytest.mark.parametrize("accelerate", [True, False])
def test_solve_reports_a_large_error_after_too_few_iterations(rng, accelerate):
    result, x_gradient, _ = solve_with_gradients(
        *rng.random((2, 60, 3)), epsilon=1e-6, iterations=2, accelerate=accelerate
    )
    assert np.isfinite(result.distance) and np.isfinite(x_gradient).all()
    assert result.error > 0.1 and result.iterations == 2


def test_solve_treats_batch_elements_independently(rng):
    x, y = rng.random((3, 17, 3)).astype("f4"), rng.random((3, 29, 3)).astype("f4")
    x[2] *= 1000
    expected = [sinkhorn.solve(x[i : i + 1], y[i : i + 1]).distance[0] for i in range(3)]
    np.testing.assert_array_equal(sinkhorn.solve(x, y).distance, expected)


@pytest.mark.parametrize(
    "options", [{}, {"cost": "l1"}, {"reach": 0.5}, {"accelerate": False}], ids=str
)
@given(
    st.lists(st.integers(-35, 37), min_size=3, max_size=3), st.integers(-9, 4), st.integers(0, 99)
)
def test_solve_is_finite_for_finite_input(options, exponents, log_epsilon, seed):
    x, y = np.random.default_rng(seed).uniform(-1, 1, (2, 40, 3))
    x_scale, y_scale, offset = 10.0 ** np.array(exponents)
    outputs = solve_with_gradients(
        x * x_scale + offset,
        y * y_scale + offset * (seed % 2),
        epsilon=tf.constant(10.0**log_epsilon),
        **options,
    )
    assert all(np.isfinite(output).all() for output in tf.nest.flatten(outputs))


def test_solve_propagates_nan_to_the_distance():
    result, _, _ = solve_with_gradients([[0, np.nan, 0], [1, 1, 1]], [[0, 0, 0]])
    assert np.isnan(result.distance)


@pytest.mark.parametrize(
    "options", [{}, {"cost": "l1", "epsilon": 0.02}, {"reach": 0.3}, {"accelerate": False}], ids=str
)
def test_streamed_kernel_matches_the_dense_kernel(rng, monkeypatch, options):
    """Only the default streamed solver runs under XLA, which takes ten times as long as a graph."""
    x, y = (shapes.normalise_shape(rng.normal(size=(size, 2)) * [1, 0.3]) for size in (700, 600))
    y[:100] += 0.8
    mask = [np.arange(700) % 9 > 0]
    kernel_class = mock.Mock(wraps=streaming.StreamedKernel)
    monkeypatch.setattr(streaming, "StreamedKernel", kernel_class)
    dense, *dense_gradients = solve_uncached(x, y, jit_compile=False, x_mask=mask, **options)
    assert not kernel_class.called
    monkeypatch.setattr(pair, "_MAX_DENSE_ENTRIES", 0)
    monkeypatch.setattr(pair, "_COARSE_POINT_COUNT", 128)
    monkeypatch.setattr(streaming, "_ENTRIES_PER_STEP", 1 << 17)  # Several steps per product.
    streamed, *gradients = solve_uncached(x, y, jit_compile=not options, x_mask=mask, **options)
    assert kernel_class.called
    assert streamed.distance == pytest.approx(dense.distance, rel=2e-3, abs=1e-6)
    for actual, expected in zip(gradients, dense_gradients, strict=True):
        assert compute_relative_error(actual, expected) < 0.02


def test_solve_runs_inside_xla_with_an_unknown_batch_size(rng):
    x, y = rng.random((2, 2, 17, 3)).astype("f4")
    spec = tf.TensorSpec((None, 17, 3))
    compiled = tf.function(
        lambda x, y: sinkhorn.solve(x, y).distance, [spec, spec], jit_compile=True
    )
    np.testing.assert_allclose(compiled(x, y), sinkhorn.solve(x, y).distance, rtol=1e-3)


@pytest.mark.parametrize(
    ("cloud_shapes", "options", "message"),
    [
        (((5, 3), (1, 5, 3)), {}, "`x`"),
        (((1, 5, 3), (1, 5, 2)), {}, "equal B and D"),
        (((1, 5, 3),) * 2, {"epsilon": 0}, "epsilon"),
        (((1, 5, 3),) * 2, {"cost": "l3"}, "cost"),
        (((1, 5, 3),) * 2, {"y_mask": [[1]]}, "y_mask"),
    ],
)
def test_solve_names_an_invalid_argument(cloud_shapes, options, message):
    with pytest.raises(InputError, match=message):
        sinkhorn.solve(*map(np.zeros, cloud_shapes), **options)


def load_shape(path, rng):
    points = shapes.sample_shape(reading.read(path), REAL_POINT_COUNT, rng)
    return shapes.normalise_shape(points).astype(float)


def load_flattened_scan(path):
    """Returns the obstacles within 30 m, projected onto z = 0 and scaled to [-1, 1]."""
    points = reading.read(path).points
    points = points[(points[:, 2] > -1.3) & (np.abs(points) < 30).all(1), :2] / 30
    points = points[sampling.farthest_points(points, REAL_POINT_COUNT)]
    return np.pad(points.astype(float), [(0, 0), (0, 1)])


@pytest.mark.parametrize("scenario", ["near", "far", "scans"])
def test_solve_gradient_is_within_two_percent_on_real_data(real_data, rng, scenario):
    if scenario == "scans":
        x, y = map(load_flattened_scan, sorted(real_data.glob("files/kitti_scans/*"))[:2])
    else:
        x = load_shape(real_data / "files/modelnet40_normal_airplane.txt", rng)
        y = (
            x + rng.normal(0, 0.02, x.shape)
            if scenario == "near"
            else load_shape(real_data / "files/bed_0001.off", rng)
        )
    result, x_gradient, _ = solve_with_gradients(x, y)
    assert result.iterations <= 175
    assert compute_relative_error(x_gradient, solve_with_newton(x, y)) < 0.02


def test_newton_oracle_matches_pot(rng):
    """The oracle replaces POT on thousands of points, where POT takes minutes to converge."""
    x, y = rng.random((17, 3)) / 4, rng.random((29, 3)) / 4
    expected, _ = compute_plan_gradients(compute_pot_plan(x, y, 1e-3), x, y)
    assert compute_relative_error(solve_with_newton(x, y), expected) < 1e-5


def test_solve_converges_on_overlapping_clusters_of_unequal_mass(rng):
    x = rng.normal(0, 0.02, (500, 3))
    y = x + rng.normal(0, 0.003, x.shape)
    x[:40, 0] += 2
    y[:38, 0] += 2
    padded = (np.pad(points, [(0, REAL_POINT_COUNT - 500), (0, 0)]) for points in (x, y))
    mask = [np.arange(REAL_POINT_COUNT) < 500]
    _, x_gradient, _ = solve_with_gradients(*padded, x_mask=mask, y_mask=mask)
    assert compute_relative_error(x_gradient[:500], solve_with_newton(x, y)) < 0.02
