import struct

import pytest
import trimesh

from datasets import reading
from ops.errors import InputError

POINTS = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
VERTICES = "0 0 0{0}\n1 0 0{0}\n0 1 0{0}\n"
PLAIN_VERTICES = VERTICES.format("")
OBJ_VERTICES = "v 0 0 0{0}\nv 1 0 0{0}\nv 0 1 0{0}\n"
COLOUR = {"red": 255, "green": 51, "blue": 0}
NORMAL = {"nx": 0, "ny": 0, "nz": 1}
STL = b"solid".ljust(80) + struct.pack("<I12x9f2x", 1, 0, 0, 0, 1, 0, 0, 0, 1, 0)
VARIANTS = [
    ("a.off", f"OFF3 1 0\n{PLAIN_VERTICES}3 0 1 2\n", {}),
    ("a.off", f"# title\nOFF # type\n\n3 1\n{PLAIN_VERTICES}3 0 1 2 0.5 0.5 0.5\n", {}),
    ("a.off", f"3 2 0\n{PLAIN_VERTICES}2 0 1\n3 0 1 2\n", {}),
    ("a.off", f"COFF\n3 1 0\n{VERTICES.format(' 255 51 0 255')}3 0 1 2", COLOUR),
    ("a.off", f"CNOFF\n3 1 0\n{VERTICES.format(' 0 0 1 1 .2 0 1')}3 0 1 2", NORMAL | COLOUR),
    ("a.off", "4nOFF\n3\n3 1 0\n0 0 0 1\n2 0 0 2\n0 4 0 4\n3 0 1 2", {}),
    (
        "a.off",
        b"OFF BINARY\n" + struct.pack(">3i9f5i", 3, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 3, 0, 1, 2, 0),
        {},
    ),
    ("a.obj", OBJ_VERTICES.format(" 1.0 # w") + "vt 0 0\nf 1/1 2/1 \\\r\n3/1\nl 1 2\n", {}),
    ("a.obj", "\ufeff" + OBJ_VERTICES.format("\t1 0.2 0") + "  f\t-3 -2 -1", COLOUR),
    ("a.obj", ("\ufeff" + OBJ_VERTICES.format("") + "f 1 2 3").encode("utf-16-be"), {}),
    ("a.obj", "# C:\\scans\\\n" + OBJ_VERTICES.format("") + "f\nf 1 2 3\x1a", {}),
    ("a.stl", STL + b"\r\n", {}),
]


@pytest.mark.parametrize("suffix", ["ply", "off", "obj", "stl"])
def test_meshes_keep_their_surface(tmp_path, suffix):
    trimesh.creation.box((1, 2, 3)).export(tmp_path / f"a.{suffix}")
    cloud = reading.read(tmp_path / f"a.{suffix}")
    assert trimesh.Trimesh(cloud.points, cloud.faces).area == pytest.approx(22)


@pytest.mark.parametrize(("name", "content", "expected_attributes"), VARIANTS)
def test_meshes_read_format_variants(write_file, name, content, expected_attributes):
    cloud = reading.read(write_file(name, content))
    assert (cloud.points.tolist(), cloud.faces.tolist()) == (POINTS, [[0, 1, 2]])
    assert {name: values[2] for name, values in cloud.attributes.items()} == expected_attributes


def test_obj_reads_microsoft_nan(write_file):
    cloud = reading.read(write_file("a.obj", "v 1 2 3\nvn -nan(ind) -1.#IND00 1\n"))
    assert str([float(values[0]) for values in cloud.attributes.values()]) == "[nan, nan, 1.0]"


def test_obj_keeps_its_vertices_across_materials(write_file):
    text = "v 0 0 0\nv 1 0 0\nv 0 1 0\nvn 0 0 1\nvn 0 1 0\nusemtl a\nf -3//1 -2//1 -1//1\n"
    text += "v 0 0 1\ng other\nusemtl b\nf -1//2 2//2 1//2\n"
    cloud = reading.read(write_file("a.obj", text))
    assert len(cloud.points) == 4 and cloud.faces.tolist() == [[0, 1, 2], [3, 1, 0]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.obj", "v 0 0 0\nv 1.5 0\nv 0 1 0\nv 0 0 1\nf 1 2 4", "'v 1.5 0' has too few"),
        ("a.obj", OBJ_VERTICES.format("") + "f 0 1 2", "outside its 3 vertices"),
        ("a.off", f"OFF\n3 1 0\n{PLAIN_VERTICES}3 0 1 3", "outside its 3 vertices"),
        ("a.off", f"OFF\n3 2 0\n{PLAIN_VERTICES}3 0 1 2", "1 of 2 faces"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n", "1 of 3 vertices"),
        ("a.off", "nOFF\n2\n1 0 0\n0 0\n", "2 dimensions"),
        ("a.stl", STL + STL[-50:], "exceed the declared 1 faces"),
        ("a.stl", "solid a\nfacet normal 0 0 1\n", "truncated"),
    ],
)
def test_meshes_refuse_invalid_files(write_file, name, text, cause):
    with pytest.raises(InputError, match=cause):
        reading.read(write_file(name, text))
