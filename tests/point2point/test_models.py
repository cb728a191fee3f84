import keras
import numpy as np
import pytest

from ops import distances
from ops.errors import InputError
from ops.tensor import backend
from point2point import layers, losses, models


def count_layers(model, layer_class):
    return sum(isinstance(layer, layer_class) for layer in backend.list_layers(model))


@pytest.mark.parametrize(
    ("size", "parameter_count"), [("S", 253_000), ("M", 894_000), ("L", 1_257_000)]
)
def test_backbone_has_the_papers_parameter_count(size, parameter_count):
    assert models.backbone(size).count_params() == pytest.approx(parameter_count, rel=0.02)


@pytest.mark.parametrize(
    ("options", "block_counts"),
    [
        ({}, (7, 3, 7)),
        ({"removed_mfa": 3, "bfa": False}, (4, 0, 7)),
        ({"removed_mfa": 7, "attention": False}, (0, 3, 0)),
    ],
)
def test_backbone_options_remove_blocks(options, block_counts):
    model = models.backbone("S", **options)
    block_classes = (
        layers.MultiScaleFeatureAggregation,
        layers.BilateralFeatureAggregation,
        layers.ChannelAttention,
    )
    assert tuple(count_layers(model, block_class) for block_class in block_classes) == block_counts
    assert model(np.ones((1, 9, 3))).shape == (1, 9, 16)


def test_sorted_backbone_is_independent_of_point_order_and_batch(rng, tmp_path):
    network = models.backbone("S", channels=4, offsets=True, second_curve=True)
    model = keras.Sequential(
        [keras.Input((None, 4)), layers.HilbertSorted(network, second_curve=True)]
    )
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for point_count in (1, 131):
        x = rng.normal(size=(2, point_count, 4)).astype("f4")
        order = rng.permutation(point_count)
        np.testing.assert_allclose(
            loaded(x[:1, order])[0], model(x).numpy()[0, order], rtol=1e-4, atol=1e-5
        )


def test_autoencoder_output_depends_only_on_the_code(rng):
    model = models.Autoencoder("S", points=100, centroids=True, offsets=True)
    x = rng.normal(size=(2, 128, 3)).astype("f4")
    code = model.encode(x).numpy()
    assert code.shape == (2, 512)
    np.testing.assert_allclose(
        code.reshape(2, 64, 8)[..., :3], x.reshape(2, 64, 2, 3).mean(2), atol=1e-6
    )
    np.testing.assert_array_equal(model.decode(code), model(x))
    assert model(x[:, :7]).shape == (2, 100, 3)
    with pytest.raises(InputError, match="code_size"):
        models.Autoencoder(code_size=100)


def test_segmenter_returns_each_points_own_output_after_upsampling_to_65536_points(rng):
    inputs = keras.Input((None, 3))
    model = models.Segmenter(keras.Model(inputs, 2 * inputs), points=65_536)
    points = rng.normal(size=(1, 40_000, 3)).astype("f4")
    np.testing.assert_allclose(model(points), keras.ops.softmax(2 * points), atol=1e-6)


def test_reconstructor_trains_with_keras_fit_and_reloads_with_its_loss(rng, tmp_path):
    keras.utils.set_random_seed(0)
    x = (rng.normal(size=(8, 64, 3)) * [1, 0.3, 0.05] + 7).astype("f4")
    model = models.Reconstructor(models.Autoencoder("S", 64, 32, 4, removed_mfa=7, bfa=False))
    model.compile(keras.optimizers.Adam(3e-3), losses.Sinkhorn(1e-2))
    history = model.fit(x, x, batch_size=4, epochs=15, verbose=0).history["loss"]
    assert history[-1] < history[0] / 3
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(x), model(x))
    assert loaded.loss.get_config()["epsilon"] == 1e-2


def test_chamfer_loss_averages_over_the_batch(rng):
    x, y = rng.normal(size=(2, 17, 3)), rng.normal(size=(2, 29, 3))
    loss = losses.Chamfer.from_config(losses.Chamfer("larger").get_config())
    expected = np.mean([distances.chamfer(*pair, "larger") for pair in zip(x, y, strict=True)])
    assert float(loss(x, y)) == pytest.approx(expected, rel=1e-5)
