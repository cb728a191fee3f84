import struct

import laspy
import numpy as np
import pyproj
import pytest

from datasets import reading
from ops.errors import InputError

POINTS = np.array([[500000.0, 5000000.0 + 0.01 * index, 3.0 + index] for index in range(5)])
US_FOOT = 1200 / 3937


def make_las(point_format=3, version=None, vlrs=(), extra_fields=()):
    header = laspy.LasHeader(point_format=point_format, version=version)
    header.offsets = np.array([500000.0, 5000000.0, 0.0])
    header.add_extra_dims(list(extra_fields))
    header.vlrs.extend(vlrs)
    data = laspy.LasData(header)
    data.x, data.y, data.z = POINTS.T
    data.intensity = np.arange(5) + 100
    data.withheld = [0, 1, 0, 0, 1]
    return data


def save_las(data, path):
    data.write(path)
    return path


def patch_bytes(path, offset, struct_format, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(struct_format, content, offset, *values)
    path.write_bytes(content)


def make_geotiff_vlrs(keys):
    doubles = [value for value in keys.values() if isinstance(value, float)]
    entries = [(1, 1, 0, len(keys))]
    for key, value in keys.items():
        is_double = isinstance(value, float)
        entries.append((key, 34736, 1, doubles.index(value)) if is_double else (key, 0, 1, value))
    payloads = {34735: np.array(entries, "<u2"), 34736: np.array(doubles, "<f8")}
    return [laspy.VLR("LASF_Projection", key, "", payloads[key].tobytes()) for key in payloads]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_las_reads_and_labels_every_point_format(tmp_path, label_file, point_format, suffix):
    data = make_las(point_format)
    source = save_las(data, tmp_path / f"a{suffix}")
    cloud = reading.read(source)
    np.testing.assert_allclose(cloud.points, POINTS, rtol=0, atol=1e-9)
    assert cloud.attributes["withheld"].tolist() == [0, 1, 0, 0, 1]
    actual = laspy.read(label_file(source))
    for name in data.points.array.dtype.names:
        np.testing.assert_array_equal(actual.points.array[name], data.points.array[name])
    assert actual["label"].tolist() == [-1, 0, 1, 2, 3]
    assert actual.header.are_points_compressed == (suffix == ".laz")


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_labels_version_1_0(tmp_path, label_file, suffix):
    data = make_las(1, "1.1")
    data.header.extra_vlr_bytes = b"\xdd\xcc"
    patch_bytes(source := save_las(data, tmp_path / "a.las"), 25, "B", 0)
    actual = laspy.read(label_file(source, suffix))
    assert (str(actual.header.version), actual.header.extra_vlr_bytes) == ("1.0", b"\xdd\xcc")
    assert actual["label"].tolist() == [-1, 0, 1, 2, 3]


def test_las_keeps_extra_fields_with_their_no_data_value(tmp_path, label_file):
    fields = [
        laspy.ExtraBytesParams("Intensity", "u2", no_data=[9]),
        laspy.ExtraBytesParams("range", "i2", scales=[0.5], offsets=[10.0]),
        laspy.ExtraBytesParams("offset", "3f4"),
    ]
    data = make_las(6, extra_fields=fields)
    data["Intensity"], data["range"] = [7, 9, 1, 8, 2], np.array([10, 10.5, 11, 9, 8])
    data["offset"] = np.arange(15).reshape(5, 3)
    target = label_file(save_las(data, tmp_path / "a.laz"))
    attributes = reading.read(target).attributes
    assert attributes["intensity"].tolist() == [100, 101, 102, 103, 104]
    assert attributes["intensity_2"].tolist() == [7, 9, 1, 8, 2]
    assert attributes["range"].tolist() == [10, 10.5, 11, 9, 8]
    assert attributes["offset_2"].tolist() == [2, 5, 8, 11, 14]
    descriptors = laspy.read(target).vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs
    assert descriptors[0].no_data == [9]
    assert [(field.min, field.max) for field in descriptors] == [(None, None)] * 5


def test_las_appends_labels_after_undocumented_bytes(tmp_path, label_file):
    data = make_las(extra_fields=[laspy.ExtraBytesParams("hidden", "u2")])
    data["hidden"] = [0x0201] * 5
    data.vlrs.extract("ExtraBytesVlr")
    actual = laspy.read(label_file(save_las(data, tmp_path / "a.las")))
    assert (actual["byte_34"][0], actual["byte_35"][0], actual["label"][4]) == (1, 2, 3)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_copies_records_byte_for_byte(tmp_path, label_file, suffix):
    # The directory declares one key and has a second entry of zeros, which laspy would count.
    directory = struct.pack("<12H", 1, 1, 0, 1, 3072, 0, 1, 32610, 0, 0, 0, 0)
    data = make_las(3, "1.4", [laspy.VLR("LASF_Projection", 34735, "keys", directory)])
    data.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("vendor", 7, "", b"trailing data")])
    target = label_file(save_las(data, tmp_path / f"a{suffix}"))
    assert directory in target.read_bytes()
    assert laspy.read(target).evlrs[0].record_data == b"trailing data"


def test_las_tolerates_one_vlr_too_many(tmp_path, label_file):
    patch_bytes(source := save_las(make_las(), tmp_path / "a.las"), 100, "<I", 1)
    assert laspy.read(label_file(source))["label"][-1] == 3


@pytest.mark.parametrize(
    ("offset", "struct_format", "value", "cause"),
    [
        (96, "<I", 4_000_000_000, "start at byte"),
        (100, "<I", 1_000_000_000, "1000000000 VLRs"),
        (104, "B", 40, "point format"),
        (105, "<H", 3, "3 bytes"),
        (131, "<d", 0.0, "scales"),
        (243, "<I", 4_000_000_000, "extended VLRs"),
        (247, "<Q", 1 << 60, "truncated"),
    ],
)
@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_las_refuses_impossible_headers(tmp_path, suffix, offset, struct_format, value, cause):
    path = save_las(make_las(6), tmp_path / f"a{suffix}")
    patch_bytes(path, offset, struct_format, value)
    with pytest.raises(InputError, match=cause):
        reading.read(path)


@pytest.mark.parametrize("field", ["chunk count", "layer size"])
def test_laz_refuses_sizes_that_would_abort_the_decompressor(tmp_path, field):
    path = save_las(make_las(6), tmp_path / "a.laz")
    (point_start,) = struct.unpack_from("<I", path.read_bytes(), 96)
    (table_start,) = struct.unpack_from("<q", path.read_bytes(), point_start)
    offset = table_start + 4 if field == "chunk count" else point_start + 8 + 30 + 4
    patch_bytes(path, offset, "<I", 4_000_000_000)
    with pytest.raises(InputError, match="chunk"):
        reading.read(path)


@pytest.mark.parametrize(
    ("keys", "expected_units", "expected_type"),
    [
        ({1024: 1, 3072: 32610}, (1, 1), "Projected CRS"),
        ({1024: 1, 3072: 2227}, (US_FOOT, US_FOOT), "Projected CRS"),
        ({1024: 1, 3072: 32610, 3076: 9002}, (0.3048, 0.3048), "Projected CRS"),
        ({1024: 1, 3072: 2227, 4096: 5703}, (US_FOOT, 1), "Compound CRS"),
        ({1024: 1, 3072: 32610, 4096: 5703, 4099: 9003}, (1, US_FOOT), "Compound CRS"),
        ({1024: 1, 3072: 32610, 4096: 5103, 4099: 9002}, (1, 0.3048), "Compound CRS"),
        ({1024: 1, 2048: 4269, 3072: 32767, 3076: 9002}, (0.3048, 0.3048), "Engineering CRS"),
        ({3076: 32767, 3077: 0.25, 4099: 9001}, (0.25, 1), "Compound CRS"),
        ({1024: 2, 2048: 4326}, None, "Geographic 2D CRS"),
        ({1024: 2, 2048: 32767, 4099: 9001}, None, "Compound CRS"),
        ({1024: 1, 2048: 4269}, None, None),
    ],
)
def test_read_crs_interprets_geotiff_keys(tmp_path, keys, expected_units, expected_type):
    path = save_las(make_las(vlrs=make_geotiff_vlrs(keys)), tmp_path / "a.las")
    assert reading.read_units(path) == pytest.approx(expected_units)
    assert getattr(reading.read_crs(path), "type_name", None) == expected_type


@pytest.mark.parametrize(
    ("wkt", "expected_units"),
    [
        (pyproj.CRS("EPSG:26910+6360").to_wkt("WKT1_GDAL"), (1, US_FOOT)),
        ('LOCAL_CS["site",LOCAL_DATUM["site",0],UNIT["foot",0.3048]]', (0.3048, 0.3048)),
        (pyproj.CRS("EPSG:4979").to_wkt(), None),
        ("''", None),
    ],
    ids=["compound", "local", "geographic", "invalid"],
)
def test_read_units_interprets_wkt(tmp_path, wkt, expected_units):
    vlr = laspy.VLR("LASF_Projection", 2112, "", wkt.encode() + b"\0")
    path = save_las(make_las(6, vlrs=[vlr]), tmp_path / "a.laz")
    assert reading.read_units(path) == pytest.approx(expected_units)


def test_read_crs_is_none_without_metadata(tmp_path, write_file):
    for path in (save_las(make_las(), tmp_path / "a.las"), write_file("a.xyz", "1 2 3")):
        assert (reading.read_crs(path), reading.read_units(path)) == (None, None)


@pytest.mark.parametrize("name", ["simple.las", "autzen_trim.laz", "1_4_w_evlr.laz"])
def test_las_keeps_the_header_and_records_of_real_files(real_data, label_file, name):
    expected = laspy.read(real_data / "files" / name)
    actual = laspy.read(label_file(real_data / "files" / name))
    for field in expected.points.array.dtype.names:
        np.testing.assert_array_equal(actual.points.array[field], expected.points.array[field])
    for field in ("scales", "offsets", "version", "file_source_id", "system_identifier"):
        assert np.array_equal(getattr(actual.header, field), getattr(expected.header, field))
    expected_records, actual_records = (
        {record.record_data_bytes() for record in (*data.vlrs, *(data.evlrs or ()))}
        for data in (expected, actual)
    )
    assert expected_records <= actual_records and actual["label"][-1] == len(expected) - 2


def test_pdal_reads_the_crs_of_a_labelled_real_file(real_data, label_file, pdal):
    source = real_data / "files/autzen_trim.laz"
    expected = pdal.read_summary(source)["srs"]
    assert expected["wkt"] and pdal.read_summary(label_file(source))["srs"] == expected


@pytest.mark.parametrize(("point_format", "suffix"), [(1, ".las"), (3, ".laz"), (7, ".laz")])
def test_pdal_reads_labelled_las(tmp_path, label_file, pdal, point_format, suffix):
    source = save_las(make_las(point_format), tmp_path / f"a{suffix}")
    # PDAL reads extra bytes in LAS 1.0 to 1.3 only with this option.
    fields = pdal.read_fields(label_file(source), "--readers.las.use_eb_vlr=true")
    assert fields["y"].tolist() == POINTS[:, 1].tolist()
    assert fields["label"].tolist() == [-1, 0, 1, 2, 3]
