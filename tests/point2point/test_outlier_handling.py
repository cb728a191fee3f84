import keras
import numpy as np
import pytest
import tensorflow as tf

from point2point import layers, models
from tests.outlier_cases import SCENE_OUTLIERS, SHAPE_OUTLIERS, make_box_room


def build_network(length, per_point=True):
    """A network whose output depends on the frame, and on the neighbours along the curve."""
    inputs = keras.Input((None, 3))
    x = keras.layers.Conv1D(4, 3, padding="same")(layers.Normalise(length)(inputs))
    return keras.Model(inputs, x if per_point else keras.layers.GlobalAveragePooling1D()(x**2))


def trace_model(model, point_count=None):
    signature = [tf.TensorSpec((None, point_count, 3))]
    function = tf.function(lambda points: model(points), signature, autograph=False)
    return lambda *clouds: function(np.float32(clouds)).numpy()


@pytest.fixture(scope="module")
def segmenter():
    return models.Segmenter(build_network(2.4), 3000)


@pytest.fixture(scope="module")
def segment_clouds(segmenter):
    return trace_model(segmenter)


@pytest.mark.parametrize("case", SCENE_OUTLIERS)
def test_segmenter_output_is_unchanged_by_outliers(segment_clouds, case, rng):
    room = make_box_room(rng, 4000) + 100
    actual = segment_clouds(np.r_[SCENE_OUTLIERS[case](room, rng), room])[0]
    np.testing.assert_allclose(actual[-len(room) :], segment_clouds(room)[0], atol=1e-6)
    np.testing.assert_allclose(actual.sum(axis=1), 1, atol=1e-6)


def test_segmenter_labels_each_building_of_each_cloud_separately(segment_clouds, rng):
    rooms = [make_box_room(rng, 2000) + offset for offset in (0, 200, 900)]
    scattered = np.r_[np.full((3999, 3), np.nan), [[0, 0, -99]]]
    actual = segment_clouds(np.concatenate(rooms), np.r_[rooms[0], scattered])
    expected = np.concatenate(segment_clouds(*rooms))
    np.testing.assert_allclose(actual[0], expected, atol=1e-6)
    np.testing.assert_allclose(actual[1], np.r_[expected[:2000], np.full((4000, 4), 0.25)], 0, 1e-6)


def test_segmenter_with_a_static_size_ignores_outliers(segmenter, segment_clouds, rng):
    room = make_box_room(rng, 2900) + 100
    actual = trace_model(segmenter, 3000)(np.r_[room, rng.uniform(-9e3, 0, (100, 3))])[0]
    np.testing.assert_allclose(actual[:2900], segment_clouds(room)[0], atol=1e-6)


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: models.Classifier(build_network(0, per_point=False), 128),
        lambda: models.Segmenter(build_network(0), 128, objects=True),
        lambda: models.Reconstructor(models.Autoencoder("S", 64, 32, 4, removed_mfa=7, bfa=False)),
    ],
    ids=["classifier", "segmenter", "reconstructor"],
)
def test_shape_model_output_is_unchanged_by_outliers(build_model, rng):
    run_model = trace_model(build_model())
    points = make_box_room(rng, 500) / 4 - 0.5
    expected = run_model(points)[0]
    for case, make_outliers in SHAPE_OUTLIERS.items():
        actual = run_model(np.r_[points, make_outliers(points, rng)])[0]
        np.testing.assert_allclose(actual[: len(expected)], expected, atol=1e-5, err_msg=case)


def test_normalise_gives_the_same_colours_in_every_range(rng):
    colours = rng.integers(0, 256, (1000, 3))
    colours[:2] = 255
    overshoot = colours / 255
    overshoot[:2, 0] = 1.004
    encodings = [colours, overshoot, np.rint(colours * 1023 / 255), colours * 16, colours * 257]
    points = np.float32([np.c_[colours, encoding] for encoding in encodings])
    actual = layers.Normalise(1.0, ["colour"])(points).numpy()[..., 3:6]
    np.testing.assert_allclose(
        actual, np.broadcast_to(colours / 255 * 4 - 2, actual.shape), 0, 1e-6
    )
    dark_points = np.float32([np.c_[colours, colours // 32 * 257]])
    actual = layers.Normalise(1.0, ["colour"])(dark_points).numpy()[0, :, 3:6]
    np.testing.assert_allclose(actual, colours // 32 / 255 * 4 - 2, atol=1e-6)


@pytest.mark.parametrize("code", [65535, -9999])
def test_normalise_treats_a_no_data_code_as_nan(code, rng):
    points = np.repeat(rng.uniform(0, 255, (1, 300, 7)), 2, axis=0).astype("f4")
    points[0, :9, 3:], points[1, :9, 3:] = code, np.nan
    actual, expected = layers.Normalise(1.0, ["colour", "intensity"])(points).numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert not actual[:9, 3:].any() and actual[9:, -1].all()
