"""LAS and LAZ. laspy decodes the standard point fields, and lazrs does the compression."""

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from datasets.formats import las_layout, laz
from datasets.formats.cloud import (
    CHUNK_POINT_COUNT,
    Attributes,
    Cloud,
    Columns,
    assign_attribute_names,
    pack_records,
    rename_new_fields,
    require_count,
    require_field_length,
)
from datasets.formats.las_layout import EXTRA_BYTES_KEY, LASZIP_KEY, ExtraField, Layout, Record

_RESOLUTION = 1e-4
_MAX_CHUNK_BYTES = 64 << 20


def _read_structure(file: BinaryIO) -> tuple[Layout, Any, list[ExtraField]]:
    """Returns the layout, laspy's description of the standard fields, and the extra fields."""
    import laspy

    layout = las_layout.read_layout(file)
    if layout.point_format not in laspy.supported_point_formats():
        raise ValueError(f"its point format is {layout.point_format}, not 0 to 10")
    point_format = laspy.PointFormat(layout.point_format)
    extra_size = layout.record_size - point_format.size
    if extra_size < 0:
        raise ValueError(f"its points have {layout.record_size} bytes, not {point_format.size}")
    return layout, point_format, las_layout.read_extra_fields(file, layout, extra_size)


def _iter_record_bytes(file: BinaryIO, layout: Layout) -> Iterator[np.ndarray]:
    """Yields the uncompressed point records as uint8 `[N, record_size]`."""
    if not layout.point_count:
        return
    if layout.is_compressed:
        read_into = laz.open_decompressor(file, layout).decompress_many
    else:
        data_size = layout.point_end - layout.point_start
        require_count(data_size // layout.record_size, layout.point_count)
        file.seek(layout.point_start)
        read_into = file.readinto  # type: ignore[attr-defined]
    chunk_size = min(CHUNK_POINT_COUNT, _MAX_CHUNK_BYTES // layout.record_size)
    for start in range(0, layout.point_count, chunk_size):
        point_count = min(chunk_size, layout.point_count - start)
        records = np.zeros((point_count, layout.record_size), np.uint8)
        read_into(records.reshape(-1))
        yield records


def _decode_extra_fields(
    extra_bytes: np.ndarray, fields: Iterable[ExtraField]
) -> Iterator[tuple[str, np.ndarray]]:
    start = 0
    for field in fields:
        elements = extra_bytes[:, start : start + field.size].view(field.dtype)
        start += field.size
        for index, values in enumerate(elements.T):
            if field.scales:
                values = values * np.float64(field.scales[index]) + field.offsets[index]
            yield field.name if field.element_count == 1 else f"{field.name}_{index}", values


def read_chunks(path: Path, columns: Columns) -> Iterator[Cloud]:
    """Reads a LAS or LAZ file in chunks.

    Args:
        path: the file.
        columns: unused, since the file names its fields.

    Yields:
        float64 points, with every standard field (including the `withheld` flag) and every
        documented extra field as attributes.

    Raises:
        ValueError: the file is invalid or truncated.
    """
    import laspy

    with path.open("rb") as file:
        layout, point_format, extra_fields = _read_structure(file)
        for record_bytes in _iter_record_bytes(file, layout):
            array = record_bytes[:, : point_format.size].view(point_format.dtype())[:, 0]
            records = laspy.PackedPointRecord(array, point_format)
            points = np.empty((len(array), 3))
            for axis, name in enumerate("XYZ"):
                points[:, axis] = array[name] * layout.scales[axis] + layout.offsets[axis]
            standard_names = list(point_format.dimension_names)[3:]
            fields = [(name, np.asarray(records[name])) for name in standard_names]
            fields += _decode_extra_fields(record_bytes[:, point_format.size :], extra_fields)
            names, values = zip(*fields, strict=True)
            yield Cloud(points, None, dict(zip(assign_attribute_names(names), values, strict=True)))


def fit_quantisation(header: Any, minimum: np.ndarray, maximum: np.ndarray) -> None:
    """Sets the scales and offsets of a new file: steps of 0.0001, or more if int32 requires it.

    Args:
        header: a `laspy.LasHeader`, which is modified.
        minimum: `[3]`, the lower corner of the points' bounding box.
        maximum: `[3]`, its upper corner.
    """
    header.offsets = np.floor(minimum).astype(np.float64)
    header.scales = np.full(3, max(_RESOLUTION, float(np.max(maximum - minimum)) / 2e9))


def write_points(path: Path, points: np.ndarray) -> None:
    """Writes points, omitting those that are not finite.

    Args:
        path: the file, compressed if its suffix is .laz.
        points: `[N, 3]`.
    """
    import laspy

    points = points[np.isfinite(points).all(axis=1)]
    data = laspy.create()
    fit_quantisation(data.header, points.min(axis=0), points.max(axis=0))
    data.x, data.y, data.z = points.T.astype(np.float64)
    data.write(path)


def _should_copy(record: Record) -> bool:
    # The index of a cloud-optimised file would point at the wrong bytes.
    return record.key not in (LASZIP_KEY, EXTRA_BYTES_KEY) and record.key[0] != b"copc"


def _copy_bytes(file: BinaryIO, output: BinaryIO, start: int, end: int) -> None:
    file.seek(start)
    for offset in range(start, end, _MAX_CHUNK_BYTES):
        output.write(file.read(min(_MAX_CHUNK_BYTES, end - offset)))


def _copy_vlrs(file: BinaryIO, output: BinaryIO, layout: Layout, new_vlrs: list[bytes]) -> int:
    """Writes everything between the header and the points, and returns the VLR count."""
    vlrs = list(filter(_should_copy, layout.vlrs))
    for record in vlrs:
        description = slice(22, 54)
        file.seek(record.start)
        original = file.read(record.payload_start - record.start)
        # The length is written anew, since a record that overlaps the points was clipped.
        vlr = bytearray(las_layout.pack_vlr(record.key, record.read_payload(file)))
        vlr[:2], vlr[description] = original[:2], original[description]
        output.write(vlr)
    output.writelines(new_vlrs)
    user_data_start = layout.vlrs[-1].end if layout.vlrs else len(layout.header)
    _copy_bytes(file, output, user_data_start, layout.point_start)  # LAS 1.0 has a signature here.
    return len(vlrs) + len(new_vlrs)


def _copy_evlrs(file: BinaryIO, output: BinaryIO, layout: Layout, header: bytearray) -> None:
    """Appends the extended records, and updates their offsets in `header`."""
    if not layout.evlrs:
        return
    evlrs = list(filter(_should_copy, layout.evlrs))
    if header[25] >= 4:
        start = output.tell() if evlrs else 0
        struct.pack_into("<QI", header, las_layout.EVLR_OFFSET, start, len(evlrs))
    (waveform_start,) = struct.unpack_from("<Q", layout.header, las_layout.WAVEFORM_OFFSET)
    for record in evlrs:
        if record.start == waveform_start:
            struct.pack_into("<Q", header, las_layout.WAVEFORM_OFFSET, output.tell())
        _copy_bytes(file, output, record.start, record.end)


def append_fields(source: Path, target: Path, fields: Attributes, columns: Columns) -> None:
    """Copies a file with additional extra-bytes fields.

    The header's values, the other records and each point's existing bytes are unchanged.

    Args:
        source: a LAS or LAZ file.
        target: the copy, compressed if its suffix is .laz.
        fields: `[N]` values by name.
        columns: unused.

    Raises:
        ValueError: `source` is invalid, or its point count is not N.
    """
    import lazrs

    with source.open("rb") as file, target.open("wb") as output:
        layout, point_format, extra_fields = _read_structure(file)
        require_field_length(fields, layout.point_count)
        names = [*point_format.dimension_names, *(field.name for field in extra_fields)]
        fields = rename_new_fields(names, fields)
        descriptors = [field.descriptor for field in extra_fields]
        # Fields are located by the sizes of those before them, so every byte needs a descriptor.
        documented_size = point_format.size + sum(field.size for field in extra_fields)
        for offset in range(documented_size, layout.record_size):
            descriptors.append(las_layout.pack_descriptor(f"byte_{offset}", np.dtype("u1")))
        descriptors += [las_layout.pack_descriptor(name, fields[name].dtype) for name in fields]
        new_vlrs = [las_layout.pack_vlr(EXTRA_BYTES_KEY, b"".join(descriptors))]
        record_size = layout.record_size + sum(values.itemsize for values in fields.values())
        format_byte, laszip_vlr = layout.point_format, None
        if target.suffix.lower() == ".laz":
            extra_size = record_size - point_format.size
            laszip_vlr = lazrs.LazVlr.new_for_compression(layout.point_format, extra_size)
            new_vlrs.append(las_layout.pack_vlr(LASZIP_KEY, laszip_vlr.record_data()))
            format_byte |= las_layout.COMPRESSED_BIT

        header = bytearray(layout.header)
        output.write(header)
        vlr_count = _copy_vlrs(file, output, layout, new_vlrs)
        las_layout.LAYOUT_FIELDS.pack_into(
            header, las_layout.LAYOUT_OFFSET, output.tell(), vlr_count, format_byte, record_size
        )
        compressor = lazrs.ParLasZipCompressor(output, laszip_vlr) if laszip_vlr else None
        write_records = compressor.compress_many if compressor else output.write
        start = 0
        for records in _iter_record_bytes(file, layout):
            chunk = {name: values[start : start + len(records)] for name, values in fields.items()}
            write_records(pack_records(chunk, prefix=records).view(np.uint8))
            start += len(records)
        if compressor:
            compressor.done()
        _copy_evlrs(file, output, layout, header)
        output.seek(0)
        output.write(header)
