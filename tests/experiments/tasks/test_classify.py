"""HilbertNet classification of a user's meshes, with one directory per class."""

import csv

import keras
import numpy as np
import pytest
import tensorflow as tf
import trimesh

from datasets.builders import generated
from datasets.transforms import shapes
from experiments.cli import settings
from experiments.predict import predict
from experiments.tasks.label_examples import augment_geometry
from tests.support import run_training

# Shape type -> class name. "=ring" must be escaped in a CSV file.
CLASS_NAMES = {"table": "table", "lamp": "lamp", "ring": "=ring"}


def save_meshes(directory, meshes_per_class, rng):
    for shape_type, class_name in CLASS_NAMES.items():
        (directory / class_name).mkdir(parents=True)
        for index in range(meshes_per_class):
            mesh = trimesh.Trimesh(*generated.generate_mesh(shape_type, rng)[:2])
            mesh.export(directory / class_name / f"{index}.off")
    return directory


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classify")
    fields = {
        "data__root": save_meshes(directory / "shapes", 12, np.random.default_rng(1)),
        "data__points": 64,
        "model__hilbertnet__stride": 2,
        "model__hilbertnet__width": 0.25,
        "model__hilbertnet__image_width": 0.25,
        "train__batch_size": 8,
        "train__optimizer": "adam",
        "train__steps": 200,
        "eval__batch_size": 3,  # Validation and test then share one traced graph.
    }
    return run_training("classify", "classes_improved", directory / "run", **fields)


def test_trained_model_classifies_new_meshes(training_run, tmp_path, rng):
    workdir, metrics = training_run
    assert metrics["test"]["accuracy"] == 1
    (save_meshes(tmp_path / "new", 1, rng) / "invalid.off").write_text("OFF")
    assert list(predict(workdir, tmp_path / "new", tmp_path)) == [tmp_path / "new/invalid.off"]
    predictions = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    labels = [prediction["label"] for prediction in predictions]
    assert labels == ["'=ring", "lamp", "table"]
    assert "=ring/0.off" in predictions[0]["file"]
    assert 0.5 < float(predictions[0]["probability"]) <= 1


def test_augment_geometry_rotates_a_fraction_of_examples_by_right_angles(rng):
    config = settings.build_config({"task": "classify", "data": {"quarter_turns": 0.6}})
    point = np.float32([[1, 0, 5]])
    rotated = [augment_geometry(config, point, rng, 2, 1.0)[0].round(4) for _ in range(1000)]
    positions, frequencies = np.unique(rotated, axis=0, return_counts=True)
    assert positions.tolist() == [[-1, 0, 5], [0, -1, 5], [0, 1, 5], [1, 0, 5]]
    np.testing.assert_allclose(frequencies, [200, 200, 200, 400], atol=45)


def test_saved_model_accepts_any_point_count_and_order(training_run, rng):
    workdir, _ = training_run
    serve = tf.saved_model.load(str(workdir / "saved_model")).serve
    model = keras.saving.load_model(workdir / "model.keras")
    for point_count in (1, 1000, 4097):
        clouds = [
            shapes.sample_shape(generated.generate_mesh(shape_type, rng), point_count, rng)
            for shape_type in CLASS_NAMES
        ]
        clouds = np.float32(clouds) * 20 + 100
        actual = serve(clouds)["probabilities"].numpy()
        np.testing.assert_allclose(actual, model(clouds), atol=1e-3)
        np.testing.assert_allclose(serve(clouds[:1, ::-1])["probabilities"], actual[:1], atol=1e-4)
    assert actual.argmax(axis=1).tolist() == [2, 1, 0]
