import json

import numpy as np
import pytest
import trimesh

from datasets.builders import modelnet, shapenet_core, shapenet_part
from datasets.transforms import shapes
from ops import hilbert
from ops.errors import InputError


def create_parent(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def count_records(data):
    return {split: len(records) for split, records in data.items()}


def collect_names(records):
    return {records[index]["name"].decode() for index in range(len(records))}


@pytest.mark.parametrize("has_normals", [False, True])
def test_shapenetpart_reads_both_releases(tmp_path, rng, has_normals):
    points = rng.normal(size=(30, 3))
    parts = 1 + (points[:, 0] > points[:, 0].mean())
    directory = tmp_path / "03001627"
    for split in ("train", "val", "test"):
        list_path = create_parent(tmp_path / f"train_test_split/shuffled_{split}_file_list.json")
        list_path.write_text(json.dumps([f"shape_data/03001627/{split}"]))
        if has_normals:
            np.savetxt(create_parent(directory / f"{split}.txt"), np.c_[points, points, parts + 11])
        else:
            np.savetxt(create_parent(directory / f"points/{split}.pts"), points)
            np.savetxt(create_parent(directory / f"points_label/{split}.seg"), parts, "%d")
    data = shapenet_part.ShapeNetPart(tmp_path, tmp_path / "cache", 16).load_splits()
    record = data["validation"][0]
    assert count_records(data) == {"train": 1, "validation": 1, "test": 1}
    assert record["name"] == b"03001627/val"
    np.testing.assert_allclose(
        hilbert.sort(record["points"]), hilbert.sort(shapes.normalise_shape(points)), atol=1e-6
    )
    np.testing.assert_array_equal(record["parts"], 12 + (record["points"][:, 0] > 0))


def test_shapenetcore_samples_surfaces_and_skips_ids_without_a_mesh(tmp_path):
    for shape_id in "abcd":
        trimesh.creation.icosphere(3, 5.0).export(
            create_parent(tmp_path / f"0269/{shape_id}/models/model_normalized.obj")
        )
    (tmp_path / "0269/empty/models").mkdir(parents=True)
    data = shapenet_core.ShapeNetCore(tmp_path, tmp_path / "cache", 200).load_splits()
    assert count_records(data) == {"train": 2, "validation": 1, "test": 1}
    radii = np.linalg.norm(data["test"][0]["points"], axis=1)
    assert len(radii) == 400 and radii.min() > 0.9


def test_modelnet_reads_the_resampled_release(tmp_path, rng):
    for split, indices in {"train": (1, 2, 3), "test": (4,)}.items():
        names = [f"tv_stand_000{index}" for index in indices]
        (tmp_path / f"modelnet40_{split}.txt").write_text("".join(f"{name}\r\n" for name in names))
        for name in names:
            path = create_parent(tmp_path / f"tv_stand/{name}.txt")
            np.savetxt(path, rng.random((9, 6)), delimiter=",")
    data = modelnet.ModelNet(tmp_path, tmp_path / "cache", 8).load_splits()
    assert count_records(data) == {"train": 2, "validation": 1, "test": 1}
    assert collect_names(data["test"]) == {"tv_stand_0004"}


def test_modelnet_is_prepared_again_only_after_a_change(tmp_path, rng):
    root = tmp_path / "data"
    for name in ("bed/train/a.xyz", "bed/Train/b.XYZ", "cup/train/c.xyz", "cup/test/d.xyz"):
        np.savetxt(create_parent(root / name), rng.random((9, 3)))
    (root / "bed/train/._a.xyz").write_bytes(b"\0\5")

    def create_builder(point_count=8):
        return modelnet.ModelNet(root, tmp_path / "cache", point_count)

    data = create_builder().load_splits()
    assert collect_names(data["test"]) == {"cup/test/d.xyz"} and data["test"][0]["label"] == 1
    assert count_records(data) == {"train": 2, "validation": 1, "test": 1}
    assert create_builder().is_prepared() and not create_builder(4).is_prepared()
    np.savetxt(root / "cup/test/d.xyz", rng.random((5, 3)))
    assert len(create_builder().load_splits()["test"][0]["points"]) == 5

    (root / "cup/test/d.xyz").write_text("1 2 3\n4 5")
    with pytest.raises(InputError, match=r"d\.xyz, line 2"):
        create_builder().load_splits()


@pytest.mark.parametrize(
    "builder_class", [shapenet_part.ShapeNetPart, shapenet_core.ShapeNetCore, modelnet.ModelNet]
)
def test_builder_reports_missing_data_with_layout_and_download(tmp_path, builder_class):
    with pytest.raises(InputError) as error:
        builder_class(tmp_path / "nowhere", tmp_path / "cache")
    for expected in ("nowhere", builder_class.LAYOUT, builder_class.DOWNLOAD, "configs/demo.py"):
        assert expected in str(error.value)


def test_shapenetpart_real_splits_are_disjoint(real_data, tmp_path):
    data = shapenet_part.ShapeNetPart(real_data / "shapenetpart", tmp_path).load_splits()
    unique_names = set.union(*map(collect_names, data.values()))
    assert len(unique_names) == sum(count_records(data).values()) > 300
