"""One thread pool for Numba kernels that release the GIL, and the decorators that compile them.

Numba's `parallel=True` can abort the process when `tf.data` calls it from concurrent threads.
"""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numba

THREAD_COUNT: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
inlined = numba.njit(inline="always", error_model="numpy")


@functools.cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Cached per process, because threads do not survive a fork."""
    return ThreadPoolExecutor(THREAD_COUNT, thread_name_prefix="ops")


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Maps a function over items, on the thread pool and the calling thread.

    Args:
        function: should release the GIL. It may call `map_parallel` itself.
        items: the argument of each call.

    Returns:
        The results, in the order of `items`.
    """
    items = list(items)
    futures = [_get_pool(os.getpid()).submit(function, item) for item in items[1:]]
    # The caller runs the items that no worker has started, so a saturated pool cannot deadlock.
    head_results = [function(item) for item in items[:1]]
    submitted = list(zip(futures, items[1:], strict=True))[::-1]
    caller_results = {future: function(item) for future, item in submitted if future.cancel()}
    return head_results + [
        caller_results[future] if future in caller_results else future.result()
        for future in futures
    ]


def partition_range(length: int, min_size: int) -> list[slice]:
    """Partitions `range(length)` into slices of nearly equal size, at most one per thread.

    Args:
        length: the number of items.
        min_size: the minimum number of items per slice, unless `length` is smaller.

    Returns:
        One or more consecutive slices.
    """
    slice_count = max(1, min(THREAD_COUNT, length // max(min_size, 1)))
    return [
        slice(length * i // slice_count, length * (i + 1) // slice_count)
        for i in range(slice_count)
    ]
