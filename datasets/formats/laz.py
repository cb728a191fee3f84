"""Opens the compressed points of a LAZ file with lazrs.

lazrs allocates whatever sizes the file declares, and a failed allocation in Rust aborts the
process. So every size is checked against the file first.
"""

import struct
from typing import Any, BinaryIO

from datasets.formats.cloud import require_count
from datasets.formats.las_layout import LASZIP_KEY, Layout

_UNCHUNKED_COMPRESSOR = 1
_ITEMS_OFFSET = 34  # In the LASzip record.
_MAX_PARALLEL_CHUNK_BYTES = 64 << 20
# By LASzip item type, for point formats 6 to 10. Extra bytes have one layer per byte.
_LAYER_COUNTS = {10: 9, 11: 1, 12: 2, 13: 1}
_EXTRA_BYTES_ITEM = 14


def _unpack_at(file: BinaryIO, offset: int, struct_format: str) -> tuple[int, ...]:
    file.seek(offset)
    return struct.unpack(struct_format, file.read(struct.calcsize(struct_format)))


def _read_chunk_table(file: BinaryIO, layout: Layout, vlr: Any) -> list[tuple[int, int]]:
    """Returns the point count and the byte count of each chunk."""
    import lazrs

    (table_start,) = _unpack_at(file, layout.point_start, "<q")
    file_size = file.seek(0, 2)
    if table_start <= layout.point_start:  # A writer that cannot seek appends the offset.
        (table_start,) = _unpack_at(file, file_size - 8, "<q")
    if not layout.point_start < table_start <= file_size - 8:
        raise ValueError("it is truncated before its chunk table")
    data_size = table_start - layout.point_start
    _, chunk_count = _unpack_at(file, table_start, "<II")
    if chunk_count > data_size // layout.record_size + 1:  # A chunk starts with a raw point.
        raise ValueError(f"it declares {chunk_count} chunks in {data_size} bytes")
    file.seek(layout.point_start)
    chunks = lazrs.read_chunk_table(file, vlr)
    if sum(byte_count for _, byte_count in chunks) > data_size:
        raise ValueError(f"its chunk table declares more than its {data_size} bytes of points")
    require_count(sum(point_count for point_count, _ in chunks), layout.point_count)
    return chunks


def _validate_layer_sizes(
    file: BinaryIO, layout: Layout, payload: bytes, chunks: list[tuple[int, int]]
) -> None:
    (item_count,) = struct.unpack_from("<H", payload, _ITEMS_OFFSET - 2)
    items = struct.iter_unpack("<HH2x", payload[_ITEMS_OFFSET : _ITEMS_OFFSET + 6 * item_count])
    layer_count = sum(
        size if item_type == _EXTRA_BYTES_ITEM else _LAYER_COUNTS.get(item_type, 0)
        for item_type, size in items
    )
    start = layout.point_start + 8
    for _, byte_count in chunks:
        if layer_count and byte_count > layout.record_size:  # The last chunk may be empty.
            layer_sizes = _unpack_at(file, start + layout.record_size + 4, f"<{layer_count}I")
            if sum(layer_sizes) > byte_count:
                raise ValueError(f"its chunk at byte {start} is corrupt")
        start += byte_count


def open_decompressor(file: BinaryIO, layout: Layout) -> Any:
    """Validates the compressed data's structure and opens it.

    Args:
        file: a LAZ file.
        layout: of `file`.

    Returns:
        A lazrs decompressor, positioned at the first point.

    Raises:
        ValueError: the file is truncated, or declares sizes that it cannot hold.
    """
    import lazrs

    payloads = layout.read_payloads(file, LASZIP_KEY)
    if not payloads:
        raise ValueError("its points are compressed, but it has no LASzip record")
    payload = payloads[0]
    vlr = lazrs.LazVlr(payload)
    if vlr.item_size() != layout.record_size:
        raise ValueError(f"its points have both {layout.record_size} and {vlr.item_size()} bytes")
    decompressor_class = lazrs.LasZipDecompressor
    if payload[0] != _UNCHUNKED_COMPRESSOR:
        chunks = _read_chunk_table(file, layout, vlr)
        _validate_layer_sizes(file, layout, payload, chunks)
        if max(chunks)[0] * layout.record_size <= _MAX_PARALLEL_CHUNK_BYTES:
            decompressor_class = lazrs.ParLasZipDecompressor  # It buffers whole chunks.
    elif layout.point_format >= 6:
        raise ValueError(f"point format {layout.point_format} cannot be compressed without chunks")
    file.seek(layout.point_start)
    return decompressor_class(file, payload)
