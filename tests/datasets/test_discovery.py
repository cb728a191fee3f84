import os

import pytest

from datasets import discovery
from datasets.builders import drives, labelled_folder, s3dis, semantic3d, semantickitti
from ops.errors import InputError


def write_files(root, names, text="1 2 3\n"):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def list_clouds(root):
    listing = discovery.FileListing(root)
    paths = listing.list_clouds()
    listing.mark_used(paths)
    return " ".join(str(path.relative_to(root)) for path in paths), listing.summarize_skipped()


def list_source_files(builder):
    sources = [source for sources in builder.sources_by_split.values() for source in sources]
    return sorted(" ".join(path.name for path in source.files) for source in sources)


def test_listing_uses_or_counts_every_file(tmp_path):
    clouds = "a/b.PLY a.ply calibration_target.txt license_plate_1.xyz license_plate_2.txt"
    write_files(tmp_path, f"{clouds} planes/1.txt LICENSE.txt README.md poses.txt a.labels a.jpg")
    write_files(tmp_path, ".a.ply .git/a.ply __MACOSX/a.ply")
    write_files(tmp_path, "license_terms.txt calib_velo_to_cam.txt", "Version 2.0\nR: 1 0 0\n")
    os.mkfifo(tmp_path / "pipe.xyz")
    assert list_clouds(tmp_path) == (
        f"{clouds} planes/1.txt",
        f"Skipped in {tmp_path}: 3 documentation (README.md, ...); 2 hidden directory (.git, ...); "
        "2 poses, calibration or other metadata (calib_velo_to_cam.txt, ...); 1 hidden (.a.ply); "
        "1 unknown suffix (a.jpg); 1 not a regular file (pipe.xyz); 1 sidecar labels (a.labels).",
    )
    assert list_clouds(tmp_path / "a") == ("b.PLY", "")


def test_listing_follows_links_to_each_file_once(tmp_path):
    root = tmp_path / "root"
    write_files(tmp_path, "root/z/a.xyz disk/b.xyz disk/deep/c.xyz outside.xyz")
    targets = {"a": "z", "b": "../disk/deep", "c": "../disk", "up": "..", "z/loop": "."}
    targets |= {"copy.xyz": "z/a.xyz", "lost.xyz": "absent.xyz", "self.xyz": "self.xyz"}
    for name, target in targets.items():
        (root / name).symlink_to(target)
    (tmp_path / "disk/back").symlink_to(root)
    names, summary = list_clouds(root)
    assert names == "b/c.xyz c/b.xyz z/a.xyz"
    assert "2 broken link (lost.xyz, ...)" in summary
    assert "1 already listed under another path (copy.xyz)" in summary


@pytest.mark.parametrize(
    ("scans", "other_files"),
    [
        (
            "velodyne_points/data/0.bin velodyne_points/data/1.txt",
            "oxts/data/0.txt oxts/dataformat.txt velodyne_points/timestamps_end.txt",
        ),
        ("velodyne/0.bin", "times.txt poses.txt calib.txt voxels/0.bin predictions/0.label"),
        ("sequences/00/velodyne/0.bin", "poses/00.txt sequences/00/times.txt"),
        ("training/velodyne/0.bin", "training/calib/0.txt training/label_2/0.txt ImageSets/a.txt"),
    ],
)
def test_listing_skips_the_metadata_of_kitti(tmp_path, scans, other_files):
    write_files(tmp_path, f"{scans} {other_files}")
    names, summary = list_clouds(tmp_path)
    assert names == scans and f": {len(other_files.split())} poses, calibration" in summary


@pytest.mark.parametrize(
    "builder_class", [semantickitti.SemanticKITTI, labelled_folder.LabelledFolder]
)
def test_builders_pair_the_files_of_a_semantickitti_tree(tmp_path, capsys, builder_class):
    write_files(tmp_path, "00/velodyne/0.bin 00/labels/0.label 00/times.txt 11/velodyne/0.bin")
    assert list_source_files(builder_class(tmp_path, tmp_path / ".cache")) == ["0.bin 0.label"]
    assert "1 scans without labels (11/velodyne/0.bin)" in capsys.readouterr().out
    write_files(tmp_path, "00/labels/1.label")
    with pytest.raises(InputError, match=r"1\.label has labels, but there is no scan"):
        builder_class(tmp_path, tmp_path / ".cache")


def test_semantic3d_pairs_a_scan_without_its_site_prefix(tmp_path, capsys):
    write_files(
        tmp_path, "station1_xyz_intensity_rgb.txt neugasse_station1_xyz_intensity_rgb.labels"
    )
    write_files(tmp_path, "bildstein_station1_rgb.txt bildstein_station1.labels sg27_station3.txt")
    assert list_source_files(semantic3d.Semantic3D(tmp_path, tmp_path / ".cache")) == [
        "bildstein_station1_rgb.txt bildstein_station1.labels",
        "station1_xyz_intensity_rgb.txt neugasse_station1_xyz_intensity_rgb.labels",
    ]
    assert "1 scans without labels (sg27_station3.txt)" in capsys.readouterr().out
    (tmp_path / "bildstein_station1_rgb.txt").unlink()
    with pytest.raises(InputError, match=r"bildstein_station1\.labels has labels"):
        semantic3d.Semantic3D(tmp_path, tmp_path / ".cache")


def test_s3dis_counts_rooms_without_annotations(tmp_path, capsys):
    write_files(tmp_path / "Area_1", "a/a.txt a/Annotations/wall_1.txt b/b.txt")
    assert list_source_files(s3dis.S3DIS(tmp_path, tmp_path / ".cache")) == ["wall_1.txt"]
    summary = capsys.readouterr().out
    assert "1 scans without labels (Area_1/b/b.txt); 1 unlabelled copies" in summary


def test_drives_count_files_without_a_frame_number(tmp_path, capsys):
    names = [f"{index:06d}_os1.xyz" for index in range(9)]
    write_files(tmp_path, " ".join([*names, "map.xyz"]))
    sources = drives.Drives(tmp_path, tmp_path / ".cache").sources_by_split["train"]
    assert [source.name for source in sources] == names[:3]
    assert len({source.group for source in sources}) == 1
    assert "1 without a frame number (map.xyz)" in capsys.readouterr().out
