import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from datasets.transforms import mixing
from datasets.transforms.mixing import LabelledPoints


def make_floor(rng, height):
    points = np.c_[rng.uniform(0, 4, (500, 2)), np.full(500, height), rng.random(500)]
    return LabelledPoints(points, np.zeros(500, int))


@given(source_height=st.floats(-100, 100), target_height=st.floats(-100, 100))
def test_pasted_object_keeps_its_height_above_the_floor(source_height, target_height):
    rng = np.random.default_rng(0)
    floor = make_floor(rng, source_height)
    table_top = np.array([(2, 2, source_height + 0.7, 0.25), (2.5, 2, source_height + 0.7, 0.75)])
    scene = LabelledPoints(np.r_[floor.points, table_top], np.r_[floor.labels, 7, 7])
    instance = mixing.extract_object(scene, np.array([3, 7]), 0.05, rng)
    crop = make_floor(rng, target_height)
    points, labels = mixing.paste_objects(crop, [instance], 0.05, rng)
    np.testing.assert_array_equal(points[:500], crop.points)
    assert labels[500:].tolist() == [7, 7] and points[500:, 3].tolist() == [0.25, 0.75]
    np.testing.assert_allclose(points[500:, 2], target_height + 0.7, atol=1e-9)
    np.testing.assert_allclose(points[501, :3] - points[500, :3], (0.5, 0, 0), atol=1e-9)


def test_extract_object_returns_none_without_its_classes(rng):
    assert mixing.extract_object(make_floor(rng, 0), np.array([3]), 0.05, rng) is None


def test_overlaid_crops_share_their_floor_and_centre(rng):
    far_floor = make_floor(rng, -3)
    far_floor.points[:, :2] += 100
    points, _ = mixing.overlay_crops([make_floor(rng, 5), far_floor])
    np.testing.assert_allclose(points[:, :3].reshape(2, 500, 3).mean(axis=1), 0, atol=1e-9)
