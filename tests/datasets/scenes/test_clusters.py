import numpy as np
import pytest

from datasets.scenes import blocks, clusters
from datasets.scenes.reader import Chunk
from tests.outlier_cases import SCENE_OUTLIERS, make_box_room, sample_plane

UTM_OFFSET = np.array([5e5, 5e6, 300])


def list_blocks(points, **options):
    with blocks.Blocks([Chunk(points, np.zeros(len(points), "i4"))], 0.06, **options) as scene:
        return list(scene), np.concatenate(list(scene.iter_representative_indices()))


@pytest.mark.parametrize("case", SCENE_OUTLIERS)
def test_blocks_give_a_georeferenced_room_the_same_block_with_outliers(case, rng):
    room = make_box_room(rng) + UTM_OFFSET
    (expected,), _ = list_blocks(room)
    actual_blocks, indices = list_blocks(np.r_[SCENE_OUTLIERS[case](room, rng), room])
    (actual,) = (block for block in actual_blocks if indices[-1] in block.indices)
    np.testing.assert_array_equal(actual.points, expected.points)
    np.testing.assert_array_equal(actual.indices, indices[-len(room) :])


def test_blocks_centre_a_second_building_and_leave_out_isolated_points(rng):
    room = make_box_room(rng)
    points = np.r_[room, room[::2] + UTM_OFFSET, [[70, 0, 0], [0, 0, -40]]]
    (first, second), _ = list_blocks(points)
    assert (len(first.points), len(second.points)) == (len(room), len(room[::2]))
    np.testing.assert_allclose(second.points + second.origin, points[second.indices], 0, 1e-6)


def test_blocks_drop_a_zero_row_only_if_it_is_off_the_surface(rng):
    room = make_box_room(rng)
    assert list_blocks(np.r_[room, [[0, 0, 0]]])[1][-1] == len(room)
    assert list_blocks(np.r_[room - 1.5, [[0, 0, 0]]])[1][-1] == -1


def test_blocks_centre_an_object_on_its_inliers(rng):
    points = np.r_[rng.random((100, 3)), np.full((500, 3), -9999)]
    (block,), _ = list_blocks(points, is_object=True)
    np.testing.assert_allclose(block.points[:100] + block.origin, points[:100], atol=1e-7)


def test_blocks_on_disk_are_unchanged_by_isolated_points(monkeypatch, rng):
    monkeypatch.setattr(blocks, "BATCH_POINTS", 9000)
    monkeypatch.setattr(blocks, "BLOCK_VOXELS", 4000)
    points = sample_plane(rng, 18_000, (12, 8, 0)) + UTM_OFFSET
    expected, _ = list_blocks(points)
    actual, _ = list_blocks(np.r_[points, SCENE_OUTLIERS["distant spray"](points, rng)])
    assert len(actual) == len(expected) > 2
    for actual_block, expected_block in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_block.points, expected_block.points)


def test_find_clusters_removes_a_spray_that_starts_at_the_floor(rng):
    room = make_box_room(rng)
    points = np.r_[room, sample_plane(rng, 4000, (5, 4, -20))]
    indices = clusters.find_clusters(points, 0.06)[0]
    assert set(indices) >= set(range(len(room)))
    assert points[indices, 2].min() > -1.5


def test_find_clusters_keeps_sparse_and_wall_less_scenes_in_one_cluster(rng):
    angles, ranges = rng.uniform(0, 7, 30_000), np.geomspace(3, 110, 30_000)
    scan = np.c_[ranges * np.cos(angles), ranges * np.sin(angles), -0.05 * ranges]
    ground = sample_plane(rng, 3000, (10, 40, 0))
    roof_and_ground = np.r_[sample_plane(rng, 20_000, (40, 40, 0)) + np.array([10, 0, 60]), ground]
    millimetre_room = 1000 * make_box_room(rng)
    for points in (scan, roof_and_ground, millimetre_room, scan[:1], scan[::3000]):
        (indices,) = clusters.find_clusters(points, 0.2)
        assert len(indices) == len(points)


def test_find_clusters_gives_a_distant_sparse_surface_its_own_cluster(rng):
    room = make_box_room(rng)
    facade = sample_plane(rng, 300, (20, 0, 10)) + np.array([0, 200, 0])
    _, indices = clusters.find_clusters(np.r_[facade, room], 0.06)
    assert indices.tolist() == list(range(300))


@pytest.mark.parametrize("case", ["zero majority", "extreme values", "distant spray"])
def test_select_main_cluster_needs_no_voxel_size(case, rng):
    room = make_box_room(rng, 5000) + UTM_OFFSET
    actual = clusters.select_main_cluster(np.r_[room, SCENE_OUTLIERS[case](room, rng)])
    np.testing.assert_array_equal(actual, room)
