import struct

import lzf
import numpy as np
import pypcd4
import pytest

from datasets import reading
from ops.errors import InputError

XYZ = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\n"
ROWS = "DATA ascii\n1.5 2 3\n4 5 6\n"
POINTS = [[1.5, 2, 3], [4, 5, 6]]
HEADER = """FIELDS x y z _ histogram intensity reflectivity _
SIZE 4 4 4 1 2 4 2 1
TYPE F F F U I F U U
COUNT 1 1 1 4 2 1 1 2
WIDTH 1
HEIGHT 2
VIEWPOINT 1 2 3 1 0 0 0
POINTS 2
"""
RECORDS = np.array(
    [(1.5, 2, 3, 0, (7, -8), 700, 3, 0), (4, 5, 6, 0, (9, 10), 800, 4, 0)],
    "<f4, <f4, <f4, 4u1, 2<i2, <f4, <u2, 2u1",
)
ENCODINGS = ["ascii", "binary", "binary_compressed"]


def make_pcd(encoding):
    if encoding == "ascii":
        body = b"1.5 2 3 0 0 0 0 7 -8 700 3 0 0\n4 5 6 0 0 0 0 9 10 800 4 0 0\n"
    elif encoding == "binary":
        body = RECORDS.tobytes() + bytes(100)
    else:  # PCL stores one field after another, and omits the padding.
        data = b"".join(RECORDS[f"f{index}"].tobytes() for index in (0, 1, 2, 4, 5, 6))
        compressed_data = lzf.compress(data, 100)
        body = struct.pack("<II", len(compressed_data), len(data)) + compressed_data
    return f"{HEADER}DATA {encoding}\n".encode() + body


@pytest.mark.parametrize(
    "text",
    [
        f"VERSION .5\n{XYZ}COUNT 1 1 1\nWIDTH 2\nHEIGHT 1\nPOINTS 2\n{ROWS}",
        f"# .PCD v.5\n\nCOLUMNS x y z\nPOINTS 2\n{ROWS}",
        f"{XYZ}WIDTH 2\n{ROWS}",
        f"{XYZ}POINTS 2\n{ROWS}\n".replace(" ", " \t  ").replace("\n", " \r\n"),
        f"{XYZ}POINTS 1\n{ROWS}",
        f"{XYZ}POINTS 2\nDATA ascii\n# scan 1\n1.5,2,3\n4,5,6\n",
    ],
    ids=["version 0.5", "columns", "no count", "whitespace", "undeclared row", "commas"],
)
def test_pcd_reads_and_labels_header_variants(write_file, label_file, text):
    source = write_file("a.pcd", text)
    for cloud in map(reading.read, (source, label_file(source))):
        assert cloud.points.tolist() == POINTS
    assert cloud.attributes["label"].tolist() == [-1, 0]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_pcd_reads_padding_arrays_and_synonyms(write_file, label_file, encoding):
    source = write_file("a.pcd", make_pcd(encoding))
    expected = {
        "histogram__0000": [7, 9],
        "histogram__0001": [-8, 10],
        "intensity": [700, 800],
        "reflectivity": [3, 4],
    }
    new_fields = {"label": [-1, 0], "confidence": [0.5, 0.5]}
    for path, fields in {source: expected, label_file(source): expected | new_fields}.items():
        cloud = reading.read(path)
        assert cloud.points.tolist() == POINTS
        assert {name: values.tolist() for name, values in cloud.attributes.items()} == fields


@pytest.mark.parametrize(
    ("type_name", "text"),
    [("U", "4278876410"), ("F", "4278876410"), ("I", "-16090886"), ("F", "9.6175317e-40")],
)
def test_pcd_unpacks_text_colour(write_file, type_name, text):
    header = f"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F {type_name}\nPOINTS 1\nDATA ascii\n"
    attributes = reading.read(write_file("a.pcd", f"{header}1 2 3 {text}")).attributes
    assert [attributes[name][0] for name in ("red", "green", "blue")] == [10, 120, 250]


def test_pcd_text_keeps_digits_beyond_its_declared_type(write_file, label_file):
    source = write_file("a.pcd", f"{XYZ}POINTS 2\nDATA ascii\n1 5000000.01 2\n1 5000000.02 2\n")
    assert reading.read(source).points[:, 1].tolist() == [5000000.01, 5000000.02]
    actual = pypcd4.PointCloud.from_path(label_file(source))
    assert actual.pc_data["y"].tolist() == [5000000.01, 5000000.02]


def save_organised_cloud(path, encoding):
    points = np.array([[np.nan] * 3, [1, 2, 3], [4, 5, 6], [7, 8, 9]], "f4")
    cloud = pypcd4.PointCloud.from_xyz_points(points)
    cloud.metadata = cloud.metadata.derive(width=2, height=2, viewpoint=(1, 2, 3, 1, 0, 0, 0))
    cloud.save(path, pypcd4.Encoding(encoding))
    return path


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_pcd_result_keeps_its_rows_and_viewpoint(tmp_path, label_file, encoding):
    target = label_file(save_organised_cloud(tmp_path / "a.pcd", encoding))
    cloud = pypcd4.PointCloud.from_path(target)
    assert (cloud.metadata.height, cloud.metadata.viewpoint[:3]) == (2, (1, 2, 3))
    np.testing.assert_array_equal(cloud.numpy()[:2, :4], [[np.nan] * 3 + [-1], [1, 2, 3, 0]])


def test_pdal_reads_labelled_text_pcd(write_file, label_file, pdal):
    source = write_file("a.pcd", f"{XYZ}POINTS 2\nDATA ascii\n1 5000000.01 2\n1  5000000.02 2\n")
    fields = pdal.read_fields(label_file(source))
    assert (fields["y"].tolist(), fields["label"].tolist()) == ([5000000.01, 5000000.02], [-1, 0])


def test_pdal_reads_labelled_binary_pcd(tmp_path, label_file, pdal):
    fields = pdal.read_fields(label_file(save_organised_cloud(tmp_path / "a.pcd", "binary")))
    assert (fields["y"][-1], fields["label"][-1]) == (8, 2)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"COUNT 1", b"COUNT 9999999991", "values per point"),
        (b"SIZE 4", b"SIZE 3", "SIZE 3"),
        (b"TYPE F", b"TYPE", "7 values for 8 fields"),
        (b"POINTS 2", b"POINTS 3", "POINTS 3"),
        (b"2\nVIEWPOINT 1 2 3 1 0 0 0\nPOINTS 2", b"4000000000", "4000000000 points"),
        (b"DATA", b"DATUM", "no DATA line"),
    ],
)
def test_pcd_refuses_invalid_headers(write_file, encoding, old, new, cause):
    with pytest.raises(InputError, match=cause):
        reading.read(write_file("a.pcd", make_pcd(encoding).replace(old, new)))
