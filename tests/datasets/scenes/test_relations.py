"""Near-duplicates and the scans of one drive share a split, and independent files do not."""

import hashlib
import os
import shutil

import laspy
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from datasets import reading, writing
from datasets.builders import drives, generated, labelled_folder, modelnet
from datasets.scenes import file_cache, relations, sketches, splits
from datasets.scenes.splits import Source, SplitPatterns
from ops.errors import InputError
from tests.support import make_room, save_scan, simulate_street_scan


def make_points(seed):
    return make_room(seed)[:, :3]


def split_clouds(clouds, patterns=SplitPatterns()):  # noqa: B008
    """Returns the names by split, for arrays by name."""
    texts = {name: sketches.compute_sketch(points).to_text() for name, points in clouds.items()}
    sources = [Source(name, ()) for name in clouds]
    cloud_relations = relations.find_relations(texts, detect_drives=True)
    return list_names(splits.split_sources(sources, patterns, SplitPatterns(), cloud_relations))


def list_names(sources_by_split):
    return {split: [item.name for item in items] for split, items in sources_by_split.items()}


def rank_by_hash(names):
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


@pytest.mark.parametrize(
    "transform",
    [
        lambda points, rng: rng.permutation(points).round(2),
        lambda points, rng: points / 0.3048 + (5e5, 5e6, 0),
        lambda points, rng: points @ Rotation.random(rng=rng).as_matrix(),
        lambda points, rng: np.r_[points, [[np.nan] * 3]].astype("f4"),
        lambda points, rng: np.r_[points / 0.3048 + (5e5, 5e6, 0), [[0, 0, 0]]],
        lambda points, rng: np.r_[points / 0.3048, np.zeros((500, 3))],
        lambda points, rng: points[::3],
        lambda points, rng: points[points[:, 0] < 2],
    ],
)
def test_find_duplicate_pairs_finds_a_copy_among_similar_rooms(transform, rng):
    clouds = [make_points(seed) for seed in range(30)]
    clouds.append(transform(clouds[7], rng))
    cloud_sketches = dict(enumerate(map(sketches.compute_sketch, clouds)))
    assert sketches.find_duplicate_pairs(cloud_sketches) == {(7, 30)}


def test_find_duplicate_pairs_is_not_dominated_by_a_common_outlier():
    clouds = [np.r_[make_points(seed) + np.array([5e5, 5e6, 0]), [[0, 0, 0]]] for seed in range(5)]
    assert not sketches.find_duplicate_pairs(dict(enumerate(map(sketches.compute_sketch, clouds))))


@pytest.mark.parametrize(
    ("template", "spacing"), [("room_{}.ply", 0), ("tile_{}.laz", 4), ("65{:04}_5432.laz", 4)]
)
def test_split_sources_splits_numbered_rooms_and_tiles_by_hash(template, spacing):
    clouds = {
        template.format(index): make_points(index) + np.array([spacing * index, 0, 0])
        for index in range(1, 31)
    }
    names, ranked = split_clouds(clouds), rank_by_hash(clouds)
    assert (set(names["test"]), set(names["validation"])) == (set(ranked[:4]), set(ranked[4:7]))


@pytest.mark.parametrize("template", ["{0}/{1:06}.bin", "{0}/scan{1}_os1.pcd", "run{0}_{1}.ply"])
def test_split_sources_holds_out_whole_drives(template):
    scans = [simulate_street_scan(0.5 * index, beam_count=4) for index in range(24)]
    drive_names = [[template.format(drive, index) for index in range(6)] for drive in range(4)]
    names = split_clouds(dict(zip(np.ravel(drive_names).tolist(), scans, strict=True)))
    assert names["test"] in drive_names and names["validation"] in drive_names
    assert len(names["train"]) == 12


@pytest.mark.parametrize("motion", ["sensor", "stationary", "window"])
def test_split_sources_cuts_a_single_drive_into_three_ranges(motion, rng):
    if motion == "window":  # Registered crops, with no evidence in their names or their ranges.
        world = rng.uniform(0, (40, 8, 2), (8000, 3))
        scans = [world[abs(world[:, 0] - 10 - 0.5 * index) < 10] for index in range(25)]
    elif motion == "sensor":
        scans = [simulate_street_scan(0.5 * index, beam_count=4) for index in range(25)]
    else:
        scan = simulate_street_scan(beam_count=4)
        scans = [scan + rng.normal(0, 0.005, scan.shape) for _ in range(25)]
    all_names = [f"cloud_{index}.ply" for index in range(25)]
    names = split_clouds(dict(zip(all_names, scans, strict=True)))
    assert names == {
        "train": all_names[:19],
        "validation": all_names[19:22],
        "test": all_names[22:],
    }


def test_split_sources_moves_duplicates_into_a_named_split():
    clouds = {f"{name}.ply": make_points(seed) for seed, name in enumerate("abcd")}
    patterns = SplitPatterns(test=["a.ply"])
    assert split_clouds(clouds | {"z.las": clouds["a.ply"]}, patterns)["test"] == ["z.las", "a.ply"]
    with pytest.raises(InputError, match=r"train/b.ply, a near-duplicate of test/a.ply"):
        split_clouds(dict.fromkeys(("train/b.ply", "test/a.ply"), clouds["a.ply"]))


def test_split_sources_uses_one_copy_of_a_scene_that_supplies_all_splits():
    names = split_clouds({"a.ply": make_points(0)[::2], "b.las": make_points(0)})
    assert names == {"train": ["b.las"], "test": [], "validation": [], "unused": ["a.ply"]}


def test_labelled_folder_keeps_ply_and_las_copies_together(tmp_path):
    (root := tmp_path / "data/exports").mkdir(parents=True)
    for seed in range(10):
        writing.write(root.parent / f"room_{seed}.ply", make_points(seed))
        las = laspy.create()
        las.header.scales = [0.01] * 3
        las.x, las.y, las.z = make_points(seed)[::-1].T
        las.write(root / f"{seed}_final.las")

    def count_distinct_rooms(**options):
        builder = labelled_folder.LabelledFolder(
            root.parent, tmp_path / "cache", split_patterns=SplitPatterns(**options)
        )
        return {
            split: len({next(filter(str.isdigit, name)) for name in names})
            for split, names in list_names(builder.sources_by_split).items()
        }

    assert count_distinct_rooms() == {"train": 8, "validation": 1, "test": 1}
    assert sum(count_distinct_rooms(group_related=False).values()) > 10


def test_modelnet_keeps_copies_of_a_mesh_together(tmp_path, rng):
    (root := tmp_path / "data/table").mkdir(parents=True)
    for index in range(10):
        mesh = trimesh.Trimesh(*generated.generate_mesh("table", rng)[:2])
        mesh.export(root / f"{index}.off")
        mesh.apply_scale(25.4).export(root / f"{index}_millimetres.stl")
    names = list_names(modelnet.ModelNet(root.parent, tmp_path / "cache").sources_by_split)
    assert [len(names[split]) for split in splits.SPLITS] == [16, 2, 2]
    assert all(len({name[6] for name in names[split]}) == 1 for split in ("validation", "test"))


def test_modelnet_keeps_the_published_split_despite_duplicates(tmp_path):
    names = []
    for class_name in "abcdefghij":
        for split, number in (("train", 1), ("train", 2), ("test", 3)):
            path = tmp_path / f"{class_name}/{split}/{class_name}_000{number}.xyz"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("0 0 0\n1 0 0\n0 2 0\n")
            names += [path.relative_to(tmp_path).as_posix()] * (split == "train")
    actual = list_names(modelnet.ModelNet(tmp_path, tmp_path / ".cache").sources_by_split)
    assert actual["validation"] + actual["train"] == rank_by_hash(names)
    assert (len(actual["validation"]), len(actual["test"])) == (2, 10)


def test_drives_skip_a_sequence_that_is_saved_twice(tmp_path):
    for index in range(18):
        scan = simulate_street_scan(index, beam_count=4)
        path = save_scan(tmp_path / f"data/{'ab'[index // 9]}/{index % 9}.bin", scan)
        if index < 9:
            writing.write(path.with_suffix(".pcd"), scan)
    names = list_names(drives.Drives(tmp_path / "data", tmp_path / "cache").sources_by_split)
    assert names["unused"] == [f"a/{index}.pcd" for index in range(9)]
    assert names["test"] == [f"{drive}/{index}.bin" for drive in "ab" for index in (6, 7, 8)]


def test_map_files_reads_only_changed_files(tmp_path):
    paths, calls = [tmp_path / "a", tmp_path / "b"], []
    for path in paths:
        path.write_text("old")

    def read_texts():
        def read_text(path):
            calls.append(path.name)
            return path.read_text()

        return list(file_cache.map_files(read_text, paths, tmp_path / "cache.json", "").values())

    assert read_texts() == read_texts() == ["old", "old"] and len(calls) == 2
    status = paths[1].stat()
    while paths[1].stat().st_ctime_ns == status.st_ctime_ns:  # Until the clock has ticked.
        paths[1].write_text("new")
        os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read_texts() == ["old", "new"] and calls[2:] == ["b"]


def test_labelled_folder_holds_out_whole_real_drives(real_data, tmp_path):
    for sequence in ("00", "03", "04", "08"):
        shutil.copytree(real_data / "semantickitti/sequences" / sequence, tmp_path / sequence)
    for path in tmp_path.glob("*/*.txt"):
        path.unlink()
    names = list_names(
        labelled_folder.LabelledFolder(tmp_path, tmp_path / ".cache").sources_by_split
    )
    assert [len({name[:2] for name in names[split]}) for split in splits.SPLITS] == [2, 1, 1]


def test_find_relations_leaves_real_numbered_offices_independent(real_data):
    texts = {}
    for directory in real_data.glob("s3dis/Area_6/office_*"):
        points = np.concatenate([reading.read(path).points for path in directory.glob("*/*.txt")])
        texts[f"{directory.name}.ply"] = sketches.compute_sketch(points).to_text()
    assert len(texts) > 20 and not relations.find_relations(texts, detect_drives=True).groups
