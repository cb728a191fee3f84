"""The neighbour network on other backends. tasks/test_segment.py trains, resumes and serves it."""

import numpy as np
import pytest

from experiments.cli import settings
from experiments.export import litert
from experiments.tasks import initialisation
from tests.support import run_python, run_training

SMALL_NETWORK = {"model.neighbours.widths": (8, 8), "model.neighbours.depths": (0, 1)}


def build_segmenter(**fields):
    config = settings.load_config_file("configs/scenes.py")
    fields = {"model.features": (), "model.voxel": 0.05, "data.points": 64, **fields}
    config.update_from_flattened_dict({"classes": ("0", "1", "2"), **SMALL_NETWORK, **fields})
    return initialisation.initialize_model(initialisation.create_task(config), None)


@pytest.fixture(scope="module")
def example():
    """Its size is no multiple of the pooling stride."""
    points, model = np.random.default_rng(0).random((1, 301, 3), "f4"), build_segmenter()
    return model, points, model(points).numpy()


def test_litert_matches_tensorflow(example):
    model, points, expected = example
    inputs = {"points": points}
    actual = litert.load_runner(litert.convert_model(model, "probabilities", inputs))(inputs)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_mixed_precision_matches_float32(example):
    model, points, expected = example
    mixed_model = build_segmenter(**{"train.precision": "mixed_bfloat16"})
    mixed_model.set_weights(model.get_weights())
    assert 0 < np.abs(mixed_model(points) - expected).mean() < 0.005


def test_jax_matches_tensorflow_and_has_gradients(example, tmp_path):
    pytest.importorskip("jax")
    model, points, expected = example
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "example.npz", points=points, expected=expected)
    code = """
import jax, keras, numpy as np, point2point
model, example = keras.saving.load_model("model.keras"), np.load("example.npz")
def compute_loss(weights):
    state = [variable.value for variable in model.non_trainable_variables]
    output, _ = model.stateless_call(weights, state, example["points"], training=True)
    return output[..., 0].sum(), output
weights = [variable.value for variable in model.trainable_variables]
gradients, output = jax.jit(jax.grad(compute_loss, has_aux=True))(weights)
print(np.allclose(output, example["expected"], atol=1e-4), all(g.any() for g in gradients))
"""
    result = run_python(
        "-c", code, cwd=tmp_path, KERAS_BACKEND="jax", JAX_DISABLE_MOST_OPTIMIZATIONS="1"
    )
    assert result.stdout.split() == ["True", "True"], result.stderr[-3000:]


def test_classifier_learns_from_batches_of_one(tmp_path):
    fields = {
        "data__name": "generated",
        "data__points": 64,
        "model__neighbours__widths": 16,
        "model__neighbours__depths": 1,
        "model__head": 32,
        "train__batch_size": 1,
        "train__steps": 400,
        "train__dropout": 0.0,
    }
    _, metrics = run_training("classify", "classes", tmp_path / "run", **fields)
    assert (
        metrics["test"]["accuracy"]
        > 0.8
        > 3 * metrics["baselines"]["the commonest class"]["accuracy"]
    )
