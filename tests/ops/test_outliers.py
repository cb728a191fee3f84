import numpy as np
import pytest

from datasets import reading
from datasets.transforms import shapes
from ops import no_data, outliers
from tests.outlier_cases import SHAPE_OUTLIERS, make_box_room, sample_plane


@pytest.mark.parametrize("case", SHAPE_OUTLIERS)
def test_sample_shape_returns_exactly_the_inliers(case, rng):
    points = shapes.normalise_shape(make_box_room(rng, 1000))
    cloud = reading.Cloud(np.r_[SHAPE_OUTLIERS[case](points, rng), points])
    np.testing.assert_array_equal(shapes.sample_shape(cloud, 4096, rng), points)


def test_find_shape_inliers_keeps_thin_and_detached_parts(rng):
    body = rng.random((1000, 3))
    antenna = np.outer(np.linspace(1, 6, 25), [0, 0, 1])
    for part in (antenna, body[:200] + 8, sample_plane(rng, 100, (9, 1, 0))):
        for scale in (1e-9, 1e9):
            assert outliers.find_shape_inliers(scale * np.r_[body, part]).all()


@pytest.mark.parametrize("point_count", [0, 1, 2, 3, 8])
def test_find_shape_inliers_keeps_all_of_a_tiny_or_constant_cloud(point_count, rng):
    assert outliers.find_shape_inliers(rng.standard_cauchy((point_count, 3))).all()
    assert outliers.find_shape_inliers(np.zeros((10 * point_count, 3))).all()


def test_find_shape_inliers_keeps_every_point_of_real_shapes(real_data):
    paths = [*sorted(real_data.glob("modelnet40/*/test/*"))[::10], *real_data.glob("**/*.pts")]
    assert paths
    assert all(outliers.find_shape_inliers(reading.read(path).points).all() for path in paths)


@pytest.mark.parametrize(
    ("max_value", "codes"),
    [
        (1, [-1] * 5),
        (255, [65535] * 3000),
        (30_000, [65535, -9999, np.nan]),
        (255, [65535, 1e20, -9999, -32768]),
        (255, range(30_000, 60_000, 3000)),
    ],
)
def test_mask_valid_values_rejects_only_the_no_data(max_value, codes, rng):
    values = np.r_[rng.uniform(0, max_value, 1000), codes]
    assert np.flatnonzero(no_data.mask_valid_values(values[None])).tolist() == list(range(1000))


def test_mask_valid_values_keeps_long_tails_and_few_levels(rng):
    retroreflectors = np.r_[rng.integers(0, 20, 1000), 255, 255]
    for values in (retroreflectors, rng.normal(size=500), [0] * 999 + [1], [-1, 0, 1] * 9, [7]):
        assert no_data.mask_valid_values(np.array([values], float)).all()
