"""The byte layout of LAS 1.0 to 1.4: header, variable-length records (VLRs) and extra bytes.

laspy trusts the header's counts and re-serialises the records that it knows, which corrupts some
coordinate systems and extra-bytes descriptors. Here records are validated and kept as bytes.
"""

import dataclasses
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from datasets.formats.cloud import require_count

LASZIP_KEY = (b"laszip encoded", 22204)
EXTRA_BYTES_KEY = (b"LASF_Spec", 4)

# Offsets in the public header block.
LAYOUT_OFFSET = 96
WAVEFORM_OFFSET = 227
EVLR_OFFSET = 235
# At LAYOUT_OFFSET: offset to the points, VLR count, point format, record size.
LAYOUT_FIELDS = struct.Struct("<IIBH")
COMPRESSED_BIT = 0x80

_MIN_HEADER_SIZE = 227
_MAX_HEADER_SIZE = 375
_MAX_RECORD_COUNT = 100_000
_VLR_HEADER = struct.Struct("<2x16sHH32x")
_EVLR_HEADER = struct.Struct("<2x16sHQ32x")
# Data type, options, name, three scales and three offsets.
_DESCRIPTOR = struct.Struct("<2xBB32s76x3d3d32x")
_EXTRA_DTYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
_MIN_MAX_BITS = 0b110
_SCALE_BIT = 0b1000
_OFFSET_BIT = 0b10000


class Record(NamedTuple):
    """The location of a VLR or an extended VLR.

    Attributes:
        key: the user ID and the record ID.
        start: the file offset of the record's header.
        payload_start: the file offset of its data.
        end: the file offset after its data.
    """

    key: tuple[bytes, int]
    start: int
    payload_start: int
    end: int

    def read_payload(self, file: BinaryIO) -> bytes:
        """Reads the record's data.

        Args:
            file: the LAS or LAZ file.

        Returns:
            The bytes after the record's header.
        """
        file.seek(self.payload_start)
        return file.read(self.end - self.payload_start)


class ExtraField(NamedTuple):
    """A field in the extra bytes of each point record.

    Attributes:
        name: as stored.
        dtype: of one element.
        element_count: above 1 for arrays and for untyped bytes.
        scales: one per element, or None if the values are not scaled.
        offsets: one per element.
        descriptor: the 192 bytes that declare the field, without a minimum and a maximum.
    """

    name: str
    dtype: np.dtype
    element_count: int
    scales: tuple[float, ...] | None
    offsets: tuple[float, ...]
    descriptor: bytes

    @property
    def size(self) -> int:
        """The number of bytes per point."""
        return self.dtype.itemsize * self.element_count


@dataclasses.dataclass(frozen=True)
class Layout:
    """The validated structure of a LAS or LAZ file.

    Attributes:
        header: the public header block, unchanged.
        vlrs: the records before the points.
        evlrs: the records after the points.
        point_start: the file offset of the point data.
        point_end: the offset of the first extended record, or the file size.
        point_format: 0 to 10.
        is_compressed: whether the points are LAZ.
        record_size: bytes per uncompressed point.
        point_count: as declared.
        scales: `[3]`, from integer coordinates to the file's unit.
        offsets: `[3]`, added after scaling.
    """

    header: bytes
    vlrs: list[Record]
    evlrs: list[Record]
    point_start: int
    point_end: int
    point_format: int
    is_compressed: bool
    record_size: int
    point_count: int
    scales: np.ndarray
    offsets: np.ndarray

    def read_payloads(self, file: BinaryIO, key: tuple[bytes, int]) -> list[bytes]:
        """Reads the data of the VLRs and extended VLRs that have a key.

        Args:
            file: the LAS or LAZ file.
            key: the user ID and the record ID.

        Returns:
            The data of each matching record, in file order.
        """
        records = (*self.vlrs, *self.evlrs)
        return [record.read_payload(file) for record in records if record.key == key]


def _iter_records(
    file: BinaryIO, header_format: struct.Struct, start: int, end: int, record_count: int
) -> Iterator[Record]:
    """Yields up to `record_count` records that begin before `end`, clipped to `end`."""
    for _ in range(record_count):
        payload_start = start + header_format.size
        if payload_start > end:
            return
        file.seek(start)
        user_id, record_id, size = header_format.unpack(file.read(header_format.size))
        record_end = min(payload_start + size, end)
        yield Record((user_id.partition(b"\0")[0], record_id), start, payload_start, record_end)
        start = record_end


def _list_extended_records(
    file: BinaryIO, header: bytes, point_start: int, file_size: int
) -> list[Record]:
    if header[25] >= 4 and len(header) >= _MAX_HEADER_SIZE:
        start, record_count = struct.unpack_from("<QI", header, EVLR_OFFSET)
        if record_count and (record_count > _MAX_RECORD_COUNT or start < point_start):
            raise ValueError(f"its header declares {record_count} extended VLRs at byte {start}")
        records = list(_iter_records(file, _EVLR_HEADER, start, file_size, record_count))
        require_count(len(records), record_count, "extended VLRs")
        return records
    if header[25] == 3 and len(header) >= EVLR_OFFSET:  # Waveforms are its only extended record.
        (start,) = struct.unpack_from("<Q", header, WAVEFORM_OFFSET)
        return list(_iter_records(file, _EVLR_HEADER, start, file_size, start > point_start))
    return []


def read_layout(file: BinaryIO) -> Layout:
    """Reads the header and locates the records, without reading any point.

    Args:
        file: a LAS or LAZ file.

    Returns:
        The file's layout.

    Raises:
        ValueError: the header is invalid, or declares more than the file can hold.
    """
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    header = file.read(_MIN_HEADER_SIZE)
    if not header.startswith(b"LASF") or len(header) < _MIN_HEADER_SIZE:
        raise ValueError("it does not start with a LAS header")
    (header_size,) = struct.unpack_from("<H", header, 94)
    point_start, vlr_count, format_byte, record_size = LAYOUT_FIELDS.unpack_from(
        header, LAYOUT_OFFSET
    )
    if not _MIN_HEADER_SIZE <= header_size <= point_start <= file_size:
        raise ValueError(f"its points start at byte {point_start} of {file_size}")
    # Some writers count a VLR too many, so only an impossible count is refused.
    if vlr_count > min(_MAX_RECORD_COUNT, file_size // _VLR_HEADER.size):
        raise ValueError(f"its header declares {vlr_count} VLRs in {point_start} bytes")
    header += file.read(header_size - _MIN_HEADER_SIZE)
    (point_count,) = struct.unpack_from("<I", header, 107)
    if header[25] >= 4 and header_size >= _MAX_HEADER_SIZE:
        point_count = struct.unpack_from("<Q", header, 247)[0] or point_count
    scales, offsets = np.frombuffer(header, "<f8", 6, 131).reshape(2, 3)
    if not (np.isfinite([scales, offsets]).all() and scales.all()):
        raise ValueError(f"its scales are {scales.tolist()} and its offsets {offsets.tolist()}")
    evlrs = _list_extended_records(file, header, point_start, file_size)
    return Layout(
        header=header,
        vlrs=list(_iter_records(file, _VLR_HEADER, header_size, point_start, vlr_count)),
        evlrs=evlrs,
        point_start=point_start,
        point_end=evlrs[0].start if evlrs else file_size,
        point_format=format_byte & 0x3F,
        is_compressed=bool(format_byte & COMPRESSED_BIT),
        record_size=record_size,
        point_count=point_count,
        scales=scales,
        offsets=offsets,
    )


def read_extra_fields(file: BinaryIO, layout: Layout, extra_size: int) -> list[ExtraField]:
    """Parses the extra-bytes descriptors.

    Args:
        file: a LAS or LAZ file.
        layout: of `file`.
        extra_size: the bytes per point beyond the standard fields.

    Returns:
        The leading fields that fit into `extra_size`. Any further bytes are undocumented.
    """
    payload = b"".join(layout.read_payloads(file, EXTRA_BYTES_KEY))
    fields = []
    for start in range(0, len(payload) - _DESCRIPTOR.size + 1, _DESCRIPTOR.size):
        descriptor = bytearray(payload[start : start + _DESCRIPTOR.size])
        data_type, options, name, *transform = _DESCRIPTOR.unpack(descriptor)
        if data_type:
            element_count, dtype_index = divmod(data_type + 9, 10)
            descriptor[3] &= ~_MIN_MAX_BITS  # Writers often get these optional values wrong.
        else:  # For untyped bytes `options` is the size.
            element_count, dtype_index, options = options, 0, 0
        scales = tuple(transform[:3]) if options & _SCALE_BIT else (1.0,) * 3
        field = ExtraField(
            name=name.partition(b"\0")[0].decode(errors="replace"),
            dtype=np.dtype("<" + _EXTRA_DTYPES[dtype_index]),
            element_count=element_count,
            scales=scales if options & (_SCALE_BIT | _OFFSET_BIT) else None,
            offsets=tuple(transform[3:]) if options & _OFFSET_BIT else (0.0,) * 3,
            descriptor=bytes(descriptor),
        )
        extra_size -= field.size
        if extra_size < 0 or data_type > 30:
            break
        fields.append(field)
    return fields


def pack_descriptor(name: str, dtype: np.dtype) -> bytes:
    """Declares an unscaled extra-bytes field.

    Args:
        name: the field's name.
        dtype: its type.

    Returns:
        The 192 bytes of its descriptor.
    """
    data_type = _EXTRA_DTYPES.index(dtype.str[1:]) + 1
    return _DESCRIPTOR.pack(data_type, 0, name.encode(), *[0.0] * 6)


def pack_vlr(key: tuple[bytes, int], payload: bytes) -> bytes:
    """Serialises a VLR.

    Args:
        key: the user ID and the record ID.
        payload: the record's data.

    Returns:
        The record's header and data.
    """
    return _VLR_HEADER.pack(*key, len(payload)) + payload
