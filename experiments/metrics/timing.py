"""Measures the wall time of functions, for comparison with each other."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

_ROUND_SECONDS = 0.15  # Per function.
_COOLDOWN_SECONDS = 0.1  # Lets the previous function's worker threads stop spinning.
_ROUND_COUNT = 3
_MAX_REPEATED_SECONDS = 1.0  # A call that takes longer is timed once.


class Timed(NamedTuple):
    """A function's wall time in seconds, and its result as NumPy arrays."""

    seconds: float
    result: Any


def time_once(function: Callable[[], Any]) -> Timed:
    """Times one call, including the copy of its result to the host: GPU calls are asynchronous."""
    start_time = time.perf_counter()
    result = function()
    if not isinstance(result, np.ndarray):
        result = tf.nest.map_structure(np.asarray, result)
    return Timed(time.perf_counter() - start_time, result)


def time_interleaved(*functions: Callable[[], Any]) -> list[Timed]:
    """Times the functions in alternating rounds, so that changes in load affect them equally.

    Args:
        *functions: each is called once as a warm-up, and then repeatedly.

    Returns:
        For each function, its median time and the result of its warm-up call.
    """
    results = [time_once(function).result for function in functions]
    samples: list[list[float]] = [[] for _ in functions]
    for _ in range(_ROUND_COUNT):
        for function, durations in zip(functions, samples, strict=True):
            time.sleep(_COOLDOWN_SECONDS)
            deadline = time.perf_counter() + _ROUND_SECONDS
            while time.perf_counter() < deadline:
                if durations and durations[0] > _MAX_REPEATED_SECONDS:
                    break
                durations.append(time_once(function).seconds)
    return [
        Timed(statistics.median(durations), result)
        for durations, result in zip(samples, results, strict=True)
    ]
