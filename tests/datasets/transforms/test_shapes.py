import numpy as np
import pytest

from datasets.transforms import augmentation, shapes
from ops import hilbert


@pytest.mark.parametrize("point_count", [20, 80])
def test_prepare_shape_sorts_normalises_and_resamples(rng, point_count):
    example = shapes.prepare_shape(rng.normal(size=(50, 3)) + 5e6, point_count)
    assert example.shape == (point_count, 3)
    assert len(np.unique(example, axis=0)) == min(point_count, 50)
    assert np.isclose(np.linalg.norm(example, axis=1).max(), 1)
    np.testing.assert_array_equal(example, hilbert.sort(example))


def test_augment_shape_rotation_preserves_heights_and_distances(rng):
    points = rng.normal(size=(9, 3))
    rotated = augmentation.augment_shape(points, rng, up_axis=1, rotate=True, stretch=0)
    np.testing.assert_allclose(rotated @ rotated.T, points @ points.T)
    np.testing.assert_array_equal(rotated[:, 1], points[:, 1])
    assert not np.allclose(rotated, points)
