import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from datasets import reading, writing
from datasets.formats import text_tables
from ops.errors import InputError

POINTS = [[1.5, -2.0, 3.5], [4.0, 5.25, 6.0], [7.0, 8.0, 9.0]]
COLOUR = ["red", "green", "blue"]


def format_rows(row_format, separator=","):
    """Formats POINTS, with {0} for the coordinates, {1} for the index and {2} for the index + 1."""
    rows = (separator.join(map(str, point)) for point in POINTS)
    return "".join(row_format.format(row, i, i + 1) + "\n" for i, row in enumerate(rows))


# The text, and the expected attribute names.
TABLES = {
    "spaces": ("1.5 -2 3.5\n4 5.25 6\n7 8 9", []),
    "tabs and spaces": ("1.5\t-2\t3.5\n4 5.25 6\n7\t8\t9", []),
    "windows": ("\ufeffX,Y,Z\r\n1.5, -2, 3.5\r\n\r\n4,5.25,6,\r\n,,\r\n7,8,9\r\n", []),
    "decimal commas": ("x;y;z\n1,5;-2;3,5\n4;5,25;6\n7;8;9\n", []),
    "decimal commas and spaces": ("1,5 -2 3,5\n4 5,25 6\n7 8 9\n", []),
    "quoted": ('"x","y","z"\n"1,5","-2","3,5"\n"4","5,25","6"\n"7","8","9"\n', []),
    "title": ("Survey of hall 2\n\n1.5\t-2\t3.5\n4\t5.25\t6\n# moved\n7\t8\t9\n", []),
    "count line": ("3\n" + format_rows("{0} 80", " "), ["column_4"]),
    "reordered": ("id,type,Z (m),Y (m),X (m)\n1,a,3.5,-2,1.5\n2,b,6,5.25,4\n3,a,9,8,7\n", ["id"]),
    "cloudcompare": ("//X Y Z R\n3\n" + format_rows("{0} 0", " "), ["red"]),
    "cloudcompare scalar": ("//X Y Z Scalar field\n" + format_rows("{0} 0", " "), ["field"]),
    "paraview": (
        '"RGB:0","RGB:1","RGB:2","Points:0","Points:1","Points:2"\n' + format_rows("1,2,3,{0}"),
        COLOUR,
    ),
    "r table": ('"x" "y" "z"\n' + format_rows('"{2}" {0}', " "), ["id"]),
    "r csv": ('"","V1","V2","V3"\n' + format_rows('"{2}",{0}'), ["id"]),
    "r missing": ("x,y,z,i\n1.5,-2,3.5,NA\n4,5.25,6,NA\n7,8,9,1\n", ["intensity"]),
    "pandas": (",x,y,z,i\n0,1.5,-2,3.5,\n1,4,5.25,6,2\n2,7,8,9,\n", ["id", "intensity"]),
    "pandas numbers": ("0,1,2\n" + format_rows("{0}"), []),
    "pandas numbers and index": (",0,1,2,3\n" + format_rows("{1},{0},8"), ["id", "column_5"]),
    "numpy comment": ("# columns: i,x,y,z\n" + format_rows("8 {0}", " "), ["intensity"]),
    "two words": ("Point ID X Y Z\n" + format_rows("{2} {0}", " "), ["point_id"]),
    "id first": (format_rows("{2},{0},TREE"), ["id"]),
    "mixed ids": ("CP1,1.5,-2,3.5\n7,4,5.25,6\n8,7,8,9\n", []),
    "survey": ("P,E,N,Z,D\n" + format_rows("{2},{0},kerb"), ["p"]),
    "unit row": ("x,y,z,intensity\nm,m,m,counts\n" + format_rows("{0},4"), ["intensity"]),
    "unit suffix": ("i,x_m,y_m,z_m\n" + format_rows("4,{0}"), ["intensity"]),
    "comment": ("# Exported from my scanner last week\n" + format_rows("{0} 1 2 3", " "), COLOUR),
    "prose": ("Exported from my scanner last week\n" + format_rows("{0} 1 2 3", " "), COLOUR),
    "short header": ("x y z\n" + format_rows("{0} 8", " "), ["column_4"]),
    "descriptions": ("1.5 -2 3.5 old oak tree\n4 5.25 6 kerb\n7 8 9 kerb\n", []),
    "numbers in notes": (format_rows('{0},"at 51 C, 68 m, 41 s, 4"'), []),
    "aligned": ("  1.5   -2 3.5 \r\n    4 5.25   6\r\n    7    8   9  \r\n", []),
    "names and comment": ("a 1.5 -2 3.5\n# 1 1 1\nb 4 5.25 6\nc 7 8 9\n", []),
    "year below a title": ("Survey\n2024\n" + format_rows("{0}", " "), []),
    "unit words": ("x m y m z m\n" + format_rows("{0}", " "), []),
    "units after in": ("i,X in m,Y in m,Z in m\n" + format_rows("4,{0}"), ["intensity"]),
    "initials": ("E,N,RL\n" + format_rows("{0}"), []),
    "unknown names": ("Rechtswert,Hochwert,Höhe\n" + format_rows("{0}"), []),
    "common prefix": ("field.x,field.y,field.z,t\n" + format_rows("{0},4"), ["t"]),
    "lidarview": (
        "t,Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2\n" + format_rows("4,{0}"),
        ["t"],
    ),
    "multiline": ('x,y,z,note\n1.5,-2,3.5,"a\n1,2,3,b"\n4,5.25,6,6" pipe\n7,8,9\n', []),
}


@pytest.fixture(params=["numpy", "arrow"], autouse=True, scope="module")
def parser(request):
    """Runs every test with the parser for small files and with the one for large files."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "arrow":
            patch.setattr(text_tables, "_MIN_ARROW_FILE_SIZE", 0)
        yield


@pytest.mark.parametrize("name", TABLES)
def test_text_reads_and_labels_exported_tables(write_file, label_file, name):
    text, expected_names = TABLES[name]
    cloud = reading.read(source := write_file("a.TXT", text))
    assert (cloud.points.tolist(), list(cloud.attributes)) == (POINTS, expected_names)
    cloud = reading.read(label_file(source)) if name != "descriptions" else None
    if cloud:  # Labels follow a description of any length, so they are in no fixed column.
        assert cloud.points.tolist() == POINTS
        assert list(cloud.attributes.values())[-2].tolist() == [-1, 0, 1]


@given(
    arrays(np.float64, st.tuples(st.integers(1, 9), st.just(3)), elements=st.floats(-1e9, 1e9)),
    st.sampled_from([" ", ",", ";", "\t", ", "]),
)
def test_text_loses_no_precision(tmp_path_factory, points, separator):
    path = tmp_path_factory.getbasetemp() / "a.xyz"
    path.write_text("\n".join(separator.join(map(repr, row)) for row in points.tolist()))
    np.testing.assert_array_equal(reading.read(path).points, points)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3\n4 5 6\n7 8", "line 3"),
        ("1 2 oops\n4 5 6\n7 8 9", "line 1"),
        ("1,2,3\n#DIV/0!,5,6\n7,8,9", "line 2"),
        ("x,y,z,note\nabout 1,2,3,a\n4,5,6,b\n7,8,9,c", "line 2"),
        ("x,y,z\n#REF!,#REF!,#REF!\n4,5,6\n7,8,9", "line 2"),
        (",0,1\n0,1.5,2.5\n1,1.6,2.6", "2 of 3 coordinate columns"),
        ("1,2,3\n4,,6\n7,8,9", "line 2"),
        ("4.001,5;2;3;9\n4.002,5;2;3;9", "line 1"),
        ("1,234;2.5;3.5\n1,235;2.5;3.5", "line 1"),
        ("a 1.5 2.5 3.5\na 1.6 2.6 3.6\nb 7 1.7 2.7 3.7", "line 3"),
        ("1.5 2.5 3.5 a\n1.6 2.6 3.6 a\n7 1.7 2.7 3.7 b", "line 3"),
        ('1,2,3,"a\nb"\n4,5,6,c\n7,8,9,"d\n1,2,3,e\nx,2,3,f', "line 6"),
        ("1 2\n4 5", "3 or more numbers"),
        ("1 2 3\n".encode("utf-16-le"), "UTF-8"),
        ("nx,ny,nz,c\n1,2,3,4", "Name them x, y and z"),
        ("N,E,U\n1,2,3", "Name them x, y and z"),
        ("x,y,value\n1,2,3", "Name them x, y and z"),
        ("id,a,b,c\n1,2,3,4", "Name them x, y and z"),
        ("lon,lat,alt\n8.5,47.3,400", "Project them"),
        ("0,1,2\n3,4,5\n6,7,8", "header or a point.*--columns"),
        ("Point ID X Y Z code note\n1 1.5 2.5 3.5 4 5", "does not fit.*--columns"),
        ("7,1.5,2.5,3.5\n3,1.6,2.6,3.6", "x or an ID.*--columns"),
        ("\n".join([" ".join(["1.5"] * 50)] * 3), "transposed"),
        ("ncols 3\nnrows 1\n1 2 3", "raster"),
        ("3\n1 2 3\n4 5 6\n", "truncated"),
        ("512\n1 2 3\n4 5 6\n", "truncated"),
        ("2\n1 2 3\n1\n4 5 6\n", "truncated"),
    ],
)
def test_text_refuses_damaged_or_ambiguous_tables(write_file, text, cause):
    with pytest.raises(InputError, match=rf"a\.txt.*{cause}"):
        reading.read(write_file("a.txt", text))


@pytest.mark.parametrize(
    ("name", "text", "columns", "expected_names"),
    [
        ("a.txt", "1 2 3 255 0 7", (), COLOUR),
        ("a.txt", "1 2 3 0 0.6 0.8", (), ["nx", "ny", "nz"]),
        ("a.txt", "1 2 3 9 8 7 0 0.6 0.8 4", (), [*COLOUR, "nx", "ny", "nz", "column_10"]),
        ("a.txt", "1 2 3 0.5 0.5 0.5", (), ["column_4", "column_5", "column_6"]),
        ("a.txt", "7 1 2 3 -900", ("_", "X", "y", "z", "i"), ["intensity"]),
        ("a.csv", "z,y,x,w\n1,2,3,4", ("x", "y", "z", "i"), ["intensity"]),
        ("a.csv", "7,1,2,3,TREE", ("_", "x", "y", "z", "_"), []),
        ("a.pts", "1\n1 2 3 -900", (), ["intensity"]),
        ("a.pts", "1\n1 2 3 200 10 120 250", (), ["intensity", *COLOUR]),
        ("a.pts", "1 2 3 200 10 120 250 0 0 1", (), ["intensity", *COLOUR, "nx", "ny", "nz"]),
        ("a.pts", "1 2 3 10 120 250 0 0 1", (), [*COLOUR, "nx", "ny", "nz"]),
    ],
)
def test_text_names_columns(write_file, name, text, columns, expected_names):
    cloud = reading.read(write_file(name, text), columns)
    assert list(cloud.attributes) == expected_names and cloud.points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("scalar_index", [0, 3])
def test_pts_locates_colour_by_its_correlation(tmp_path, rng, scalar_index):
    colours = rng.integers(30, 220, (50, 1)) + rng.integers(-20, 20, (50, 3))
    features = np.insert(colours, scalar_index, rng.integers(0, 13, 50), axis=1)
    np.savetxt(tmp_path / "a.pts", np.c_[rng.random((50, 3)), features])
    np.testing.assert_array_equal(reading.read(tmp_path / "a.pts").attributes["red"], colours[:, 0])


def test_text_reads_and_labels_utf16(write_file, label_file):
    source = write_file("a.txt", "x\ty\tz\r\n1.5\t2\t3\r\n".encode("utf-16"))
    expected = "x\ty\tz\tlabel\tconfidence\n1.5\t2\t3\t-1\t0.5\n"
    assert label_file(source).read_text("utf-16") == expected


def test_text_keeps_rows_of_missing_coordinates(write_file):
    points = reading.read(write_file("a.csv", ",x,y,z\n0,,,\n1,1.5,2,3\n2,NA,NA,NA\n")).points
    np.testing.assert_array_equal(points, [[np.nan] * 3, [1.5, 2, 3], [np.nan] * 3])


@pytest.mark.parametrize("size", [1, 2, 100])
def test_pts_reads_and_labels_several_scans(write_file, label_file, monkeypatch, size):
    monkeypatch.setattr(text_tables, "_BLOCK_ROW_COUNT", size)
    monkeypatch.setattr(text_tables, "_BATCH_CHARACTER_COUNT", size)
    target = label_file(write_file("a.pts", "2\n1 2 3\n4 5 6\n1\n7 8 9\n"))
    assert target.read_text() == "2\n1 2 3 -1 0.5\n4 5 6 0 0.5\n1\n7 8 9 1 0.5\n"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("X (ft),Y (ft),Z [m]", (0.3048, 1)),
        ("x_mm,y_mm,z_mm", (0.001, 0.001)),
        ("x,y,z\ncm,cm,cm", (0.01, 0.01)),
        ("x in mm,y in mm,z in m", (0.001, 1)),
        ("x,y,z (m)", None),
    ],
)
def test_read_units_interprets_text_headers(write_file, header, expected):
    assert reading.read_units(write_file("a.csv", f"{header}\n1,2,3\n")) == expected


def test_text_result_keeps_its_characters_and_its_label(write_file, label_file):
    text = "Hall 2\r\nX;Y;Z;Label;Note\r\n1,50;2;3;7;=a\r\n\r\n4;5,0;6;7;b\r\n"
    assert label_file(write_file("a.csv", text)).read_bytes().decode() == (
        "Hall 2\r\nX;Y;Z;Label;Note;predicted_label;confidence\r\n"
        "1,50;2;3;7;=a;-1;0,5\r\n\r\n4;5,0;6;7;b;0;0,5\r\n"
    )


@pytest.mark.parametrize("name", ["multiline", "unit row", "pandas"])
def test_text_result_is_rectangular_csv(write_file, label_file, name):
    with label_file(write_file("a.csv", TABLES[name][0])).open(newline="") as file:
        rows = list(csv.reader(file))
    assert len(set(map(len, rows))) == 1 and [row[-2] for row in rows[-3:]] == ["-1", "0", "1"]


def test_pdal_reads_written_pts(tmp_path, pdal):
    writing.write(tmp_path / "a.pts", np.array(POINTS))
    assert pdal.read_fields(tmp_path / "a.pts")["y"].tolist() == [-2, 5.25, 8]
