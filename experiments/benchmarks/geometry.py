"""Benchmarks of the Hilbert sort, farthest point sampling and the Chamfer distance."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import tensorflow as tf
from scipy import spatial

from experiments.benchmarks.availability import is_installed
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.measure import (
    Measurement,
    compute_relative_error,
    is_consistent_with_cpu,
    make_gradient_function,
)
from experiments.metrics.timing import time_interleaved
from ops import chamfer, distances, hilbert, sampling

_SWEEP_POINT_COUNTS = (256, 8192, 100_000)


def _sort_with_hilbertsfc(points: np.ndarray) -> np.ndarray:
    import hilbertsfc

    columns = np.ascontiguousarray(points.T)  # NumPy reduces a contiguous axis much faster.
    origin = columns.min(axis=1, keepdims=True)
    cells = (columns - origin) * (65535 / (columns.max(axis=1, keepdims=True) - origin).max())
    return np.argsort(hilbertsfc.hilbert_encode_3d(*cells.astype(np.uint16), nbits=16))


def benchmark_hilbert_sort(inputs: Inputs) -> Iterator[Measurement]:
    """Times `hilbert.argsort` against hilbertsfc's codes with NumPy's argsort."""
    clouds = {
        "2,048 points of a shape": inputs.sample_shape(0, 2048),
        f"a scan of {len(inputs.scans[0]):,}": inputs.scans[0],
        "10M uniform points": inputs.rng.random((10**7, 3), np.float32),
        **{name: pair[0] for name, pair in inputs.make_degenerate_pairs(_SWEEP_POINT_COUNTS)},
    }
    for name, points in clouds.items():
        workload, sort_points = f"Hilbert argsort, {name}", partial(hilbert.argsort, points, 16)
        if not is_installed("hilbertsfc"):
            yield Measurement(workload, time_interleaved(sort_points)[0].seconds)
            continue
        timing, peer_timing = time_interleaved(sort_points, partial(_sort_with_hilbertsfc, points))
        # The 3D Hilbert curve is not unique, so compare path lengths instead of orders.
        path_length, peer_path_length = (
            np.linalg.norm(np.diff(points[order], axis=0), axis=1).sum()
            for order in (timing.result, peer_timing.result)
        )
        ratio = path_length / peer_path_length
        check = f"path {ratio:.2f}x as long"
        yield Measurement(
            workload, timing.seconds, "hilbertsfc + NumPy", peer_timing.seconds, check, ratio < 1.25
        )


def benchmark_farthest_points(inputs: Inputs) -> Iterator[Measurement]:
    """Times `sampling.farthest_points` against fpsample at its fastest KD-tree height."""
    cases = [(f"{size:,} of a scan", inputs.scans[0], size) for size in (2048, 16_384)]
    cases += [
        (f"a tenth of {name}", points, len(points) // 10)
        for name, (points, _) in inputs.make_degenerate_pairs(_SWEEP_POINT_COUNTS)
    ]
    for name, points, sample_count in cases:
        workload = f"Farthest points, {name}"
        sample_points = partial(sampling.farthest_points, points, sample_count)
        if not is_installed("fpsample"):
            yield Measurement(workload, time_interleaved(sample_points)[0].seconds)
            continue
        import fpsample

        peers_by_height = {
            height: partial(fpsample.bucket_fps_kdline_sampling, points, sample_count, height, 0)
            for height in (3, 5, 6, 7, 8, 9)
            if 2**height < len(points) < 2 ** (height + 12)
        }
        timing, *peer_timings = time_interleaved(sample_points, *peers_by_height.values())
        height, peer_timing = min(
            zip(peers_by_height, peer_timings, strict=True), key=lambda pair: pair[1].seconds
        )
        # The bucket variant starts from another index, so the basic variant is the reference.
        checked_count = min(sample_count, 512)
        expected = points[fpsample.fps_sampling(points, checked_count, 0)]
        match_fraction = (points[timing.result[:checked_count]] == expected).all(axis=1).mean()
        yield Measurement(
            workload,
            timing.seconds,
            f"fpsample, buckets, h={height}",
            peer_timing.seconds,
            f"{match_fraction:.0%} of the first {checked_count} equal",
            match_fraction > 0.98,
        )


def _compute_dense_chamfer(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    squared_norms = tf.reduce_sum(x * x, 2)[:, :, None] + tf.reduce_sum(y * y, 2)[:, None]
    squared_distances = squared_norms - 2 * tf.matmul(x, y, transpose_b=True)
    return sum(tf.reduce_mean(tf.reduce_min(squared_distances, axis), 1) for axis in (1, 2))


def _compute_kd_tree_chamfer(x: np.ndarray, y: np.ndarray) -> float:
    return sum(
        spatial.cKDTree(targets).query(queries, workers=-1)[0].mean()
        for queries, targets in ((x, y), (y, x))
    )


def benchmark_chamfer(inputs: Inputs) -> Iterator[Measurement]:
    """Times the Chamfer loss against a dense distance matrix, and the metric against SciPy."""
    gradient = make_gradient_function(partial(chamfer.distance, convention="squared"))
    dense_gradient = make_gradient_function(_compute_dense_chamfer, use_xla=True)
    shapes = inputs.sample_shape(0, 2048), inputs.sample_shape(1, 2048)
    for name, pair in [("2,048", shapes), *inputs.make_degenerate_pairs((256, 8192))]:
        x, y = map(tf.constant, pair)
        compute_gradient = partial(gradient, x, y)
        timing, peer_timing = time_interleaved(compute_gradient, partial(dense_gradient, x, y))
        # The two distribute the gradient differently among duplicate points, so compare its sum.
        error = np.abs((timing.result - peer_timing.result).sum(axis=0)).max()
        error /= np.abs(timing.result).sum() + 1e-3
        yield Measurement(
            f"Chamfer loss and gradient, {name}",
            timing.seconds,
            "dense, under XLA",
            peer_timing.seconds,
            f"gradients differ by {error:.0e}",
            error < 1e-2 and is_consistent_with_cpu(compute_gradient, timing.result, 1e-2),
        )
    scans = inputs.scans[0][:100_000], inputs.scans[1][:100_000]
    cases = [("100,000 of two scans", scans), *inputs.make_degenerate_pairs(_SWEEP_POINT_COUNTS)]
    for name, pair in cases:
        timing, peer_timing = time_interleaved(
            partial(distances.chamfer, *pair), partial(_compute_kd_tree_chamfer, *pair)
        )
        error = compute_relative_error(1 + timing.result, 1 + peer_timing.result)
        yield Measurement(
            f"Chamfer metric, {name}",
            timing.seconds,
            "SciPy's KD-tree",
            peer_timing.seconds,
            f"differ by {error:.0e}",
            error < 1e-9,
        )
