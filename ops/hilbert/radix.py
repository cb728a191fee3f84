"""Radix sort of uint64 keys whose low bits hold a point index, in ascending order on input."""

import numpy as np
from numpy import uint32, uint64

from ops import threads
from ops.threads import inlined, kernel

_MAX_INSERTION_SORT_SIZE = 24
_PASS_COUNT = 3
_MAX_DIGIT_BITS = 12
_PREFIX_BITS = 12
_MAX_BUCKET_SIZE = 1 << 15  # Keys that fit a core's cache together with their scratch space.


@inlined
def count_significant_bits(value: int) -> int:
    """Computes `int.bit_length`, which Numba lacks.

    Args:
        value: a non-negative integer.

    Returns:
        The number of bits up to the highest set bit.
    """
    remainder, bit_count = uint64(value), 0
    while remainder:
        remainder >>= uint64(1)
        bit_count += 1
    return bit_count


@inlined
def _sort_by_insertion(keys: np.ndarray, start: int, stop: int) -> None:
    for i in range(start + 1, stop):
        key, j = keys[uint64(i)], i
        while j > start and keys[uint64(j - 1)] > key:
            keys[uint64(j)] = keys[uint64(j - 1)]
            j -= 1
        keys[uint64(j)] = key


@inlined
def _sort_high_digits(
    keys: np.ndarray, scratch: np.ndarray, histograms: np.ndarray, index_bits: int
) -> int:
    """Sorts by the highest digits in which keys differ. Returns the count of unsorted low bits."""
    min_key, max_key = keys[0], keys[0]
    for i in range(len(keys)):
        min_key, max_key = min(min_key, keys[i]), max(max_key, keys[i])
    digit_bits = min(count_significant_bits(len(keys)) - 2, _MAX_DIGIT_BITS)
    low_bits = max(count_significant_bits(min_key ^ max_key) - _PASS_COUNT * digit_bits, index_bits)
    mask = uint64((1 << digit_bits) - 1)
    histograms[:, : 1 << digit_bits] = 0
    for i in range(len(keys)):
        for step in range(_PASS_COUNT):
            shift = uint64(min(low_bits + step * digit_bits, 63))
            histograms[step, keys[i] >> shift & mask] += uint32(1)
    source, target = keys, scratch
    for step in range(_PASS_COUNT):
        shift = uint64(min(low_bits + step * digit_bits, 63))
        offsets, total = histograms[step], uint32(0)
        for digit in range(1 << digit_bits):
            offsets[digit], total = total, uint32(total + offsets[digit])
        for i in range(len(keys)):
            key = source[i]
            offset = offsets[key >> shift & mask]
            offsets[key >> shift & mask] = offset + uint32(1)
            target[offset] = key
        source, target = target, source
    for i in range(len(keys)):
        keys[i] = source[i]
    return low_bits


@kernel
def sort_keys(keys: np.ndarray, index_bits: int) -> None:
    """Sorts keys in place. Low digits are read only where the high digits tie.

    Args:
        keys: uint64 `[N]`.
        index_bits: the number of low bits that hold the point index, which the passes skip.
    """
    if len(keys) <= _MAX_INSERTION_SORT_SIZE:
        _sort_by_insertion(keys, 0, len(keys))
        return
    scratch = np.empty_like(keys)
    histograms = np.empty((_PASS_COUNT, 1 << _MAX_DIGIT_BITS), uint32)
    pending_ranges = [(0, len(keys))]
    while pending_ranges:
        start, stop = pending_ranges.pop()
        chunk = keys[start:stop]
        low_bits = _sort_high_digits(chunk, scratch, histograms, index_bits)
        if low_bits == index_bits:
            continue
        # The chunk is nearly sorted, so scan for inversions and sort only the ties around them.
        i = 1
        while i < len(chunk):
            if chunk[uint64(i)] < chunk[uint64(i - 1)]:
                prefix, tie_start = chunk[i] >> uint64(low_bits), i - 1
                while tie_start > 0 and chunk[uint64(tie_start - 1)] >> uint64(low_bits) == prefix:
                    tie_start -= 1
                while i < len(chunk) and chunk[uint64(i)] >> uint64(low_bits) == prefix:
                    i += 1
                if i - tie_start > _MAX_INSERTION_SORT_SIZE:
                    pending_ranges.append((start + tie_start, start + i))
                else:
                    _sort_by_insertion(chunk, tie_start, i)
            i += 1


@kernel
def count_prefixes(keys: np.ndarray) -> np.ndarray:
    """Computes the histogram of the keys' highest 12 bits, for `partition_keys`.

    Args:
        keys: uint64 `[N]`.

    Returns:
        uint32 counts `[4096]`.
    """
    histogram = np.zeros(1 << _PREFIX_BITS, uint32)
    for i in range(len(keys)):
        histogram[keys[i] >> uint64(64 - _PREFIX_BITS)] += uint32(1)
    return histogram


@kernel
def _plan_buckets(histograms: np.ndarray, bucket_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each prefix's bucket index, and the write offsets `[buckets, chunks]`."""
    bucket_by_prefix = np.empty(histograms.shape[1], uint32)
    sizes = np.zeros((histograms.sum() // bucket_size + 2, len(histograms)), np.int64)
    bucket, key_count = 0, 0
    for prefix in range(histograms.shape[1]):
        bucket_by_prefix[prefix] = bucket
        for chunk_index in range(len(histograms)):
            sizes[bucket, chunk_index] += histograms[chunk_index, prefix]
            key_count += histograms[chunk_index, prefix]
        if key_count >= bucket_size:
            bucket, key_count = bucket + 1, 0
    return bucket_by_prefix, sizes.cumsum().reshape(sizes.shape) - sizes


@kernel
def _scatter_keys(
    keys: np.ndarray, bucket_by_prefix: np.ndarray, offsets: np.ndarray, output: np.ndarray
) -> None:
    for i in range(len(keys)):
        bucket = bucket_by_prefix[keys[i] >> uint64(64 - _PREFIX_BITS)]
        output[uint64(offsets[bucket])] = keys[i]
        offsets[bucket] += 1


def partition_keys(
    chunks: list[np.ndarray], histograms: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Partitions keys by prefix, in parallel, into buckets that can be sorted independently.

    Args:
        chunks: consecutive slices of the uint64 keys, one per thread.
        histograms: `count_prefixes` of each chunk.

    Returns:
        The keys `[N]` in bucket order, and the bucket boundaries `[buckets + 1]`.
    """
    keys = np.empty(sum(map(len, chunks)), uint64)
    bucket_size = min(_MAX_BUCKET_SIZE, len(keys) // (8 * len(chunks)) + 1)
    bucket_by_prefix, offsets = _plan_buckets(np.stack(histograms), bucket_size)
    threads.map_parallel(
        lambda i: _scatter_keys(chunks[i], bucket_by_prefix, offsets[:, i].copy(), keys),
        range(len(chunks)),
    )
    return keys, offsets[:, 0]
