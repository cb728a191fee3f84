import numpy as np
import pytest

from datasets.scenes import blocks
from datasets.scenes.reader import Chunk
from ops import voxels


def partition_scene(points, scratch_directory):
    """Returns the position of each point's representative, and each block's voxel count."""
    chunks = (Chunk(chunk, np.zeros(len(chunk), "i4")) for chunk in np.array_split(points, 9))
    with blocks.Blocks(chunks, 1.0, 0.05, scratch_directory) as scene:
        representatives = np.full((scene.size + 1, 3), np.nan)  # Index -1 stays NaN.
        voxel_counts = []
        for block in scene:
            interior_mask = block.indices >= 0
            indices = block.indices[interior_mask]
            assert 0.7 < interior_mask.mean() < 1
            assert np.isnan(representatives[indices]).all()
            representatives[indices] = block.points[interior_mask] + block.origin
            voxel_counts.append(len(np.unique(np.floor(block.points + voxels.SHIFT), axis=0)))
        indices = np.concatenate(list(scene.iter_representative_indices()))
        return representatives[indices], voxel_counts


def test_blocks_represent_each_point_within_its_voxel_in_any_order(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(blocks, "BATCH_POINTS", 7000)
    monkeypatch.setattr(blocks, "BLOCK_VOXELS", 4000)
    points = rng.uniform(0, 1, (30_000, 3)) * (1000, 40, 0.1) + (5e5, 5e6, 0)
    points[5] = np.nan
    representatives, voxel_counts = partition_scene(points, tmp_path)
    np.testing.assert_allclose(representatives, points, atol=1.0, rtol=0)
    assert len(voxel_counts) > 4
    assert not list(tmp_path.iterdir())
    np.testing.assert_allclose(partition_scene(points[::-1], tmp_path)[1], voxel_counts, rtol=0.02)


@pytest.mark.parametrize(("offset", "expected_count"), [(0, 216), (1, 215)])
def test_blocks_keep_the_origin_only_if_it_lies_on_a_sparse_lattice(offset, expected_count):
    points = 5.0 * (np.mgrid[:6, :6, :6].reshape(3, -1).T + offset)
    points[0] = 0
    with blocks.Blocks([Chunk(points, np.zeros(216, "i4"))], 1.0, 0.05, None) as scene:
        assert sum(len(block.points) for block in scene) == expected_count
