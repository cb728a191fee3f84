import numpy as np
import pytest

from experiments.benchmarks import voxels
from hilbertnet import models
from tests.support import run_python

SMALL_OPTIONS = {"width": 0.125, "image_width": 0.5, "resolution": 16}


@pytest.fixture(scope="module")
def baseline():
    """The weights of an unmodified backbone, a cloud, and the backbone's output for that cloud."""
    model = models.backbone(**SMALL_OPTIONS)
    points = np.random.default_rng(0).normal(size=(1, 99, 3)).astype("f4")
    return model.get_weights(), points, model(points).numpy()


def test_backbone_matches_its_dense_form_for_any_point_order_and_batch(rng):
    model = models.backbone(4, **SMALL_OPTIONS)
    points = rng.normal(size=(2, 200, 4)).astype("f4")
    order = rng.permutation(200)
    outputs = model(points).numpy()
    np.testing.assert_allclose(model(points[1:, order])[0], outputs[1, order], atol=1e-4)
    with voxels.use_dense_form():
        np.testing.assert_allclose(model(points), outputs, atol=1e-4)


@pytest.mark.parametrize(
    "ablation", [{"curve": "reshape"}, {"gathering": "trilinear"}, {"pooling": "2d"}]
)
def test_ablation_keeps_the_weight_shapes_and_changes_the_output(baseline, ablation):
    weights, points, baseline_outputs = baseline
    model = models.backbone(**SMALL_OPTIONS, **ablation)
    model.set_weights(weights)
    assert 1e-4 < np.abs(model(points) - baseline_outputs).max() < np.inf


def test_stride_subsamples_the_output_but_not_the_image(baseline):
    weights, points, baseline_outputs = baseline
    model = models.backbone(**SMALL_OPTIONS, stride=4)
    model.set_weights(weights)
    np.testing.assert_allclose(model(points), baseline_outputs[:, ::4], atol=1e-5)


def test_backbone_with_neighbours_is_permutation_equivariant_and_accepts_one_point(rng):
    model = models.backbone(**SMALL_OPTIONS, neighbours=4, wide=True)
    points = rng.normal(size=(1, 99, 3)).astype("f4")
    order = rng.permutation(99)
    np.testing.assert_allclose(model(points[:, order]), model(points).numpy()[:, order], atol=1e-4)
    single_output = model(points[:, :1])
    assert single_output.shape == (1, 1, 96) and np.isfinite(single_output).all()


def test_layers_train_on_jax():
    pytest.importorskip("jax")
    code = """
import keras, numpy as np
from hilbertnet import layers
keras.utils.set_random_seed(0)
points = keras.Input((40, 3))
image = layers.HilbertAttention(8, 4)(layers.HilbertFlatten(4)([points, points]))
image_features = layers.HilbertInterpolation(3, 2)([*layers.HilbertPooling(4)(image), points])
indices = layers.Nearest(3)([points, points])
edge_features = layers.Edges(3)([layers.Patch(4)([points, points, indices]), indices])
model = keras.Model(points, image_features + 0.1 * edge_features)
model.compile(keras.optimizers.Adam(1e-2), "mse")
x = np.random.default_rng(0).uniform(-1, 1, (4, 40, 3)).astype("f4")
history = model.fit(x, x, epochs=60, verbose=0).history["loss"]
print(keras.backend.backend(), history[-1] < history[0] / 2)
"""
    # Compilation dominates the run time, so LLVM's optimisations are off.
    result = run_python("-c", code, KERAS_BACKEND="jax", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    assert result.stdout.split() == ["jax", "True"], result.stderr[-3000:]
