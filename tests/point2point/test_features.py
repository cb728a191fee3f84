import numpy as np

from ops import hilbert, locality
from point2point import layers


def test_normalise_centres_a_scene_on_its_ground_and_scales_its_features():
    points = np.float32([[[10, 20, 5, 7, 30, 255, 0, 0], [14, 20, 7, 9, np.nan, 0, 0, 0]]])
    actual = layers.Normalise(2.0, ["intensity", "heat", "colour"], [10], [5])(points)[0]
    expected = [[-1, 0, 0, -1, 1, 4, 1, 2, -2, -2, 1], [1, 0, 1, 1, 1, 0, 0, -2, -2, -2, 1]]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_normalise_marks_zero_colour_and_constant_intensity_as_missing():
    points = np.float32([[[x, 0, 0, 0, 0, 0, 0.3] for x in (0, 2, 1)]])
    actual = layers.Normalise(0, ["colour", "intensity"])(points).numpy()[0]
    assert actual[:, 0].tolist() == [-1, 1, 0] and not actual[:, 1:].any()


def test_local_shape_determines_the_normal_of_a_plane(rng):
    normal = np.array([2, -1, 2]) / 3
    points = rng.uniform(-1, 1, (500, 3))
    points = hilbert.sort(points - np.outer(points @ normal, normal)).astype("f4")
    ranks = hilbert.compute_second_ranks(points)
    moments = layers.LocalShape()([points[None], ranks[None]]).numpy()[0]
    covariances = moments[:, 4:][:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    assert np.median(np.abs(np.linalg.eigh(covariances)[1][:, :, 0] @ normal)) > 0.999


def test_scan_densities_count_the_nearby_points_of_each_scan():
    scans = np.float32([[[[0, 0]] * 4, [[0.9, 0.9]] * 4]])
    actual = layers.ScanDensities([4])([np.float32([[[0, 0], [0.25, 0]]]), scans])[0]
    np.testing.assert_allclose(actual[:, :2], [[2, 0], [2**0.5, 0]], atol=1e-6)


def test_resort_gives_z_order_or_an_order_without_locality(rng):
    cells = locality.walk("z-order", 2, 3)
    points = ((cells + 0.5) / 2 - 1).astype("f4")[None]
    shuffled = points[:, rng.permutation(64)]
    np.testing.assert_array_equal(layers.Resort("z-order")([shuffled])[0], points)
    steps = np.linalg.norm(np.diff(layers.Resort("random")([points])[0][0], axis=0), axis=1)
    assert steps.mean() > 1.1


def test_fourier_features_double_in_frequency():
    actual = layers.Waves(2)(np.float32([[[0.5, 0, 0.25]]]))[0, 0]
    sin_45 = 0.5**0.5
    np.testing.assert_allclose(actual, [1, 0, sin_45, 0, 0, 1, 0, 1, sin_45, -1, 1, 0], atol=1e-6)


def test_patches_recover_clusters_that_a_segment_straddles(rng):
    cluster_sizes = (11, 5)
    points = np.repeat(np.float32([[0, 0, 0], [1, 0, 0]]), cluster_sizes, axis=0)
    points += rng.normal(0, 0.01, (16, 3)).astype("f4")
    centres, descriptors = layers.Patches(8, 3)(points[None])
    np.testing.assert_allclose(centres[0], [points[:11].mean(0), points[11:].mean(0)], atol=1e-5)
    np.testing.assert_allclose(descriptors[0, :, 0], np.divide(cluster_sizes, 8), atol=1e-5)


def test_spatial_attention_is_local_and_permutation_equivariant(rng):
    x = rng.normal(size=(1, 6, 16))
    centres = rng.normal(0, 0.05, (1, 6, 3))
    centres[0, 5] = 3
    order = rng.permutation(6)
    layer = layers.SpatialAttention()
    y = layer([x, centres]).numpy()
    np.testing.assert_allclose(layer([x[:, order], centres[:, order]]), y[:, order], atol=1e-3)
    np.testing.assert_allclose(layer([x[:, :5], centres[:, :5]]), y[:, :5], atol=1e-5)
    assert np.abs(layer([x[:, :4], centres[:, :4]]) - y[:, :4]).max() > 1e-3
