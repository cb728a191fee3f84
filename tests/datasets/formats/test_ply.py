import struct

import numpy as np
import pytest
import trimesh

from datasets import reading
from ops.errors import InputError

POINTS = [[0, 0, 0.5], [1, 0, 0.5], [1, 1, 0.5], [0, 1, 0.5]]
VERTEX = "element vertex 4\nproperty float x\nproperty float y\nproperty float z\n"
FACE = "element face 2\nproperty list uchar int vertex_indices\n"
ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
VERTEX_RECORDS = [("3f", point) for point in POINTS]
# Declarations, then each record as a struct format and its values, then the expected faces.
LAYOUTS = {
    "pcl": (
        f"comment PCL generated\n{VERTEX}element face 0\nelement camera 1\nproperty float focal\n",
        [*VERTEX_RECORDS, ("f", [2])],
        None,
    ),
    "mixed faces": (
        f"{VERTEX}{FACE}property uchar flags\n",
        [*VERTEX_RECORDS, ("B3iB", [3, 0, 1, 2, 9]), ("B4iB", [4, 0, 1, 2, 3, 9])],
        [[0, 1, 2], [0, 1, 2], [2, 3, 0]],
    ),
    "faces first": (
        FACE.replace("uchar int vertex_indices", "uint8 uint16 vertex_index") + VERTEX,
        [("B3H", [3, 0, 1, 2]), ("B3H", [3, 2, 3, 0]), *VERTEX_RECORDS],
        [[0, 1, 2], [2, 3, 0]],
    ),
    "padding list": (
        f"obj_info num_cols 4\n{VERTEX}property list uint uchar _\n",
        [("3fI2B", [*point, 2, 0, 0]) for point in POINTS],
        None,
    ),
    "variable list": (
        f"{VERTEX}property list uchar short views\n",
        [(f"3fB{index}h", [*point, index, *range(index)]) for index, point in enumerate(POINTS)],
        None,
    ),
    "stray line": (f"Created by hand\n{VERTEX}", VERTEX_RECORDS, None),
}


def make_ply(layout, encoding, line_end="\n"):
    declarations, records, _ = LAYOUTS[layout]
    header = f"ply\nformat {encoding} 1.0\n{declarations}end_header\n"
    if encoding == "ascii":
        rows = "".join(" ".join(map(str, values)) + " \n" for _, values in records)
        return (header + rows).replace("\n", line_end).encode()
    byte_order = ">" if "big" in encoding else "<"
    body = b"".join(struct.pack(byte_order + codes, *values) for codes, values in records)
    return header.replace("\n", line_end).encode() + body


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_ply_reads_and_labels_layout(write_file, label_file, layout, encoding):
    source = write_file("a.ply", make_ply(layout, encoding) + b"\n")
    for cloud in map(reading.read, (source, label_file(source))):
        assert cloud.points.tolist() == POINTS
        assert (None if cloud.faces is None else cloud.faces.tolist()) == LAYOUTS[layout][2]
    assert cloud.attributes["label"].tolist() == [-1, 0, 1, 2]


@pytest.mark.parametrize(
    ("declaration", "cells", "expected"),
    [
        ("property list uchar uint vertex_indices\n", "", {}),
        ("", " 7", {"column_4": 7}),
        (
            "property float a\nproperty float b2\n",
            " 1.#QNAN -nan(ind)",
            {"a": np.nan, "b2": np.nan},
        ),
    ],
    ids=["missing list", "undeclared value", "microsoft nan"],
)
def test_ply_reads_and_labels_irregular_text(write_file, label_file, declaration, cells, expected):
    rows = "".join(f"{x} {y} {z}{cells}\n" for x, y, z in POINTS)
    source = write_file("a.ply", f"ply\nformat ascii 1.0\n{VERTEX}{declaration}end_header\n{rows}")
    cloud = reading.read(label_file(source))
    assert cloud.points.tolist() == POINTS
    actual = {name: values[3] for name, values in cloud.attributes.items()}
    np.testing.assert_equal(actual, expected | {"label": 2, "confidence": 0.5})


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ENCODINGS[:2])
def test_ply_result_has_one_line_ending(write_file, label_file, encoding, line_end):
    target = label_file(write_file("a.ply", make_ply("pcl", encoding, line_end)))
    header = target.read_bytes().partition(b"end_header")[0].decode()
    assert not {"\r", "\n"} & set(header.replace(line_end, ""))
    assert reading.read(target).points.tolist() == POINTS


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.filterwarnings("ignore:loadtxt")
def test_plyfile_reads_labelled_ply(write_file, label_file, layout, encoding):
    plyfile = pytest.importorskip("plyfile")
    target = label_file(write_file("a.ply", make_ply(layout, encoding, "\r\n")))
    vertices = plyfile.PlyData.read(target)["vertex"]
    assert (vertices["y"].tolist(), vertices["label"].tolist()) == ([0, 0, 1, 1], [-1, 0, 1, 2])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_pdal_reads_labelled_ply(write_file, label_file, pdal, encoding):
    fields = pdal.read_fields(label_file(write_file("a.ply", make_ply("pcl", encoding))))
    assert (fields["y"].tolist(), fields["label"].tolist()) == ([0, 0, 1, 1], [-1, 0, 1, 2])


@pytest.mark.parametrize("encoding", ["ascii", "binary"])
def test_trimesh_reads_labelled_mesh(tmp_path, label_file, encoding):
    box = trimesh.creation.box()
    box.visual.vertex_colors = np.arange(32).reshape(8, 4)
    box.export(tmp_path / "a.ply", encoding=encoding)
    target = label_file(tmp_path / "a.ply")
    mesh = trimesh.load(target, process=False)
    np.testing.assert_array_equal(mesh.faces, box.faces)
    np.testing.assert_array_equal(mesh.visual.vertex_colors, box.visual.vertex_colors)
    assert reading.read(target).attributes["label"].tolist() == list(range(-1, 7))


@pytest.mark.parametrize(("y", "expected_type"), [(5000000.01, "double"), (0.12345679, "float")])
def test_ply_text_keeps_digits_beyond_its_declared_type(write_file, label_file, y, expected_type):
    source = write_file("a.ply", f"ply\nformat ascii 1.0\n{VERTEX}end_header\n" + f"1 {y} 2\n" * 4)
    assert reading.read(source).points[0, 1] == y
    text = label_file(source).read_text()
    assert f"property {expected_type} x\nproperty {expected_type} y" in text and f" {y} " in text


@pytest.mark.parametrize("encoding", ENCODINGS[:2])
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"vertex 4", b"vertex 4000000000", "4000000000 vertex records"),
        (b"face 2", b"face 3", "2 of 3 face"),
        (b"vertex 4", b"vertex -4", "invalid header line"),
        (b"float y", b"real y", "invalid property"),
        (b"float y", b"float w", "no field y"),
        (b"end_header", b"", "no end_header"),
    ],
)
def test_ply_refuses_invalid_headers(write_file, encoding, old, new, cause):
    with pytest.raises(InputError, match=cause):
        reading.read(write_file("a.ply", make_ply("mixed faces", encoding).replace(old, new)))
