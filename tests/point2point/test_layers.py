import keras
import numpy as np
import pytest
import tensorflow as tf

from ops import hilbert
from point2point import layers, models
from tests.support import run_python


def build_neighbour_layers(dtype="float32", **options):
    """The graph layers take each other's outputs, so they pass the contract as one model."""
    keras.config.set_dtype_policy(dtype)
    try:
        return models.build_neighbour_backbone(5, drop_rate=0.0, **options)
    finally:
        keras.config.set_dtype_policy("float32")


ONE_SCALE = [(2, 17, 5)]
TWO_SCALES = [(2, 5, 7), (2, 17, 5)]
# The layer class, its constructor arguments, its input shapes and its output shape.
CONTRACT_CASES = [
    (
        layers.ConvolutionUnit,
        {"filters": 6, "kernel_size": 5, "dilation_rate": 2},
        ONE_SCALE,
        (2, 17, 6),
    ),
    (layers.ResidualUnit, {"filters": 6}, ONE_SCALE, (2, 17, 6)),
    (layers.MultiScaleFeatureAggregation, {}, ONE_SCALE, (2, 17, 5)),
    (layers.BilateralFeatureAggregation, {"filters": 6, "stride": 4}, TWO_SCALES, (2, 17, 6)),
    (layers.ChannelAttention, {"reduction": 2}, ONE_SCALE, (2, 17, 5)),
    (layers.AttentiveRechecking, {"filters": 6, "mfa": False}, ONE_SCALE, (2, 17, 6)),
    (layers.AggregatedBlock, {"filters": 6, "stride": 4}, TWO_SCALES, (2, 17, 6)),
    (layers.Expand, {"filters": 6, "stride": 3}, ONE_SCALE, (2, 51, 6)),
    (layers.Pool, {"stride": 4, "reduction": "max"}, ONE_SCALE, (2, 5, 5)),
    (layers.Resample, {"count": 29}, ONE_SCALE, (2, 29, 5)),
    (layers.NeighbourOffsets, {"limit": 2.0}, ONE_SCALE, (2, 17, 30)),
    (layers.Projection, {"filters": 6, "activation": "relu"}, ONE_SCALE, (2, 17, 6)),
    (layers.Unpool, {"stride": 4}, [(2, 5, 5), (2, 17, 5)], (2, 17, 5)),
    (build_neighbour_layers, {"widths": (12, 16), "depths": (0, 1)}, ONE_SCALE, (2, 17, 24)),
]


def set_random_weights(layer, rng):
    """Vectors stay positive, since they include the moving variances."""
    layer.set_weights(
        [
            rng.uniform(0.2, 1, weight.shape)
            * (1 if weight.ndim == 1 else rng.choice([-0.5, 0.5], weight.shape))
            for weight in layer.get_weights()
        ]
    )


def unwrap_singleton(values):
    return values if len(values) > 1 else values[0]


@pytest.mark.parametrize(
    ("layer_class", "options", "input_shapes", "output_shape"),
    CONTRACT_CASES,
    ids=[case[0].__name__ for case in CONTRACT_CASES],
)
def test_layer_serialises_traces_differentiates_and_runs_in_bfloat16(
    rng, tmp_path, layer_class, options, input_shapes, output_shape
):
    tensors = [tf.constant(rng.normal(size=shape), "float32") for shape in input_shapes]
    x = unwrap_singleton(tensors)
    inputs = unwrap_singleton([keras.Input((None, shape[-1])) for shape in input_shapes])
    model = keras.Model(inputs, layer_class(**options)(inputs))
    set_random_weights(model, rng)
    expected = model(x).numpy()
    assert expected.shape == output_shape and model.output_shape[-1] == output_shape[-1]

    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), expected)
    specs = unwrap_singleton([tf.TensorSpec((None, None, shape[-1])) for shape in input_shapes])
    graph = tf.function(model, [specs], autograph=False)
    np.testing.assert_allclose(graph(x), expected, rtol=1e-4, atol=1e-4)

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        loss = tf.reduce_sum(model(x, training=True) * rng.normal(size=output_shape))
    for gradient in tape.gradient(loss, [*tensors, *model.trainable_variables]):
        assert np.isfinite(tf.convert_to_tensor(gradient)).all()

    bfloat16_layer = layer_class(**options, dtype="mixed_bfloat16")
    bfloat16_layer(x, **({"training": True} if model.non_trainable_weights else {}))
    bfloat16_layer.set_weights(model.get_weights())
    error = np.float32(bfloat16_layer(x)) - model(x)
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    ("kernel_size", "dilation", "separable"),
    [(1, 1, False), (3, 1, False), (7, 4, False), (3, 2, True)],
)
def test_convolution_unit_matches_keras_layers_and_their_gradients(
    rng, training, kernel_size, dilation, separable
):
    x = tf.constant(rng.normal(size=(4, 17, 5)), "float32")
    upstream = rng.normal(size=(4, 17, 6))
    unit = layers.ConvolutionUnit(6, kernel_size, dilation, separable)
    layer_class = keras.layers.SeparableConv1D if separable else keras.layers.Conv1D
    convolution = layer_class(
        6, kernel_size, dilation_rate=dilation, padding="same", use_bias=False
    )
    reference_model = keras.Sequential(
        [convolution, keras.layers.BatchNormalization(epsilon=1e-5), keras.layers.ReLU()]
    )
    unit.build(x.shape)
    reference_model.build(x.shape)
    set_random_weights(unit, rng)
    weights = unit.get_weights()
    reference_model.set_weights([weights[1], weights[0], *weights[2:]] if separable else weights)
    results = []
    for layer, kernel in ((unit, unit.kernel), (reference_model, convolution.weights[-1])):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=training)
            loss = y * upstream
        results.append([y, *tape.gradient(loss, [x, kernel])])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


def test_mfa_has_a_receptive_radius_of_twelve_points(rng):
    layer = layers.MultiScaleFeatureAggregation()
    x = rng.normal(size=(1, 41, 8))
    perturbed = x + 9 * (np.arange(41) == 20)[:, None]
    affected_indices = np.flatnonzero(np.abs(layer(perturbed) - layer(x)).sum(-1)[0])
    assert (affected_indices.min(), affected_indices.max()) == (8, 32)


def test_channel_attention_is_squeeze_and_excitation(rng):
    x = rng.normal(size=(2, 17, 5)).astype("f4")
    layer = layers.ChannelAttention()
    layer.build(x.shape)
    set_random_weights(layer, rng)
    squeeze_kernel, squeeze_bias, excite_kernel, excite_bias = layer.get_weights()
    hidden = np.maximum(x.mean(1) @ squeeze_kernel + squeeze_bias, 0)
    gate = 1 / (1 + np.exp(-(hidden @ excite_kernel + excite_bias)))
    np.testing.assert_allclose(layer(x), x * gate[:, None], rtol=1e-5)


def test_bfa_is_guided_aggregation(rng):
    layer = layers.BilateralFeatureAggregation(stride=2)
    semantic, detail = (rng.normal(size=(1, length, 4)).astype("f4") for length in (3, 6))
    actual = layer([semantic, detail])
    fine = layer.fine_detail(detail) * np.repeat(layer.fine_gate(semantic), 2, 1)
    pooled_detail = (detail[:, ::2] + detail[:, 1::2]) / 2
    coarse = layer.coarse_detail(pooled_detail) * layer.coarse_gate(semantic)
    np.testing.assert_allclose(actual, layer.aggregate(fine + np.repeat(coarse, 2, 1)), atol=1e-6)
    with pytest.raises(ValueError, match="stride=4"):
        layers.BilateralFeatureAggregation(stride=4)([semantic, detail])


def test_pool_and_resample_match_hand_computed_values():
    x = np.float32([1, 3, 2, 8, 5]).reshape(1, 5, 1)
    assert layers.Pool(2)(x).numpy().ravel().tolist() == [2, 5, 5]
    assert layers.Pool(2, "max")(x).numpy().ravel().tolist() == [3, 8, 5]
    assert layers.Resample(2)(x).numpy().ravel().tolist() == [1, 2]
    assert layers.Resample(7)(x).numpy().ravel().tolist() == [1, 1, 3, 2, 2, 8, 5]


def test_reorder_has_the_gradient_of_a_gather(rng):
    x = tf.constant(rng.normal(size=(2, 9, 3)), "float32")
    upstream = rng.normal(size=(2, 9, 3))
    ranks = np.int32([rng.permutation(9), rng.permutation(9)])
    with tf.GradientTape() as tape:
        tape.watch(x)
        reordered = layers.Reorder()([x, *layers.CurveOrder()(ranks)])
        loss = reordered * upstream
    np.testing.assert_array_equal(np.take_along_axis(reordered.numpy(), ranks[..., None], 1), x)
    np.testing.assert_allclose(
        tape.gradient(loss, x), np.take_along_axis(upstream, ranks[..., None], 1), rtol=1e-6
    )


def test_hilbert_sorted_sorts_its_input_and_restores_the_order(rng):
    x = rng.normal(size=(1, 29, 4)).astype("f4")
    network = layers.ResidualUnit(6)
    order = hilbert.argsort(x[0, :, :3])
    actual = layers.HilbertSorted(network)(x).numpy()
    np.testing.assert_array_equal(actual[:, order], network(x[:, order]))


def test_hilbert_sorted_restores_every_argument_from_its_config():
    layer = layers.HilbertSorted(layers.ResidualUnit(6), False, True, 2, name="a", trainable=False)
    restored = layers.HilbertSorted.from_config(layer.get_config())
    assert (restored.per_point, restored.second_curve, restored.dimensions) == (False, True, 2)
    assert (restored.name, restored.trainable, restored.network.filters) == ("a", False, 6)


def test_layers_and_losses_train_on_jax():
    pytest.importorskip("jax")
    code = """
import keras, numpy as np
from point2point import layers, losses
keras.utils.set_random_seed(0)
points, ranks = keras.Input((32, 3)), keras.Input((32,), dtype="int32")
inputs = [layers.Pool(4)(points), points, *layers.CurveOrder()(ranks)]
network = keras.Model([points, ranks], keras.layers.Dense(3)(layers.AggregatedBlock(8, 4)(inputs)))
model = keras.Sequential([keras.Input((32, 3)), layers.HilbertSorted(network, second_curve=True)])
model.compile(keras.optimizers.Adam(1e-2), losses.Sinkhorn(0.01))
x = np.random.default_rng(0).random((4, 32, 3), "f4")
history = model.fit(x, x, epochs=30, verbose=0).history["loss"]
resampled = layers.Resample(65_536)(np.arange(40_000, dtype="i4")[None])[0]
is_exact = np.array_equal(resampled, np.arange(65_536) * 40_000 // 65_536)
print(keras.backend.backend(), history[-1] < history[0] / 4, is_exact)
"""
    # Compilation dominates the run time, so LLVM's optimisations are off.
    result = run_python("-c", code, KERAS_BACKEND="jax", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    assert result.stdout.split() == ["jax", "True", "True"], result.stderr[-3000:]
