"""Benchmarks of the Sinkhorn distance and its gradient, at epsilon 1e-3, on unsorted points."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from experiments.benchmarks import transport_peers
from experiments.benchmarks.availability import is_installed
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.measure import (
    Measurement,
    compute_relative_error,
    is_consistent_with_cpu,
    make_gradient_function,
)
from experiments.metrics.timing import Timed, time_interleaved, time_once
from ops import sinkhorn

_MAX_GRADIENT_ERROR = 0.02
_MEMORY_PROBE_SCRIPT = """
import numpy, psutil, threading, time
from ops import sinkhorn
x, y = numpy.random.default_rng(0).random((2, 1, 65_536, 3), "f4") * numpy.float32([1.2, 1.2, 0])
process = psutil.Process()
baseline, peak = process.memory_info().rss, 0
solver = threading.Thread(target=sinkhorn.solve, args=(x, y))
solver.start()
while solver.is_alive():
    peak = max(peak, process.memory_info().rss)
    time.sleep(0.01)
print(f"peak memory {(peak - baseline) / 1e9:.2f} GB above the imports' {baseline / 1e9:.2f} GB")
"""

_compute_gradient = make_gradient_function(lambda x, y: sinkhorn.solve(x, y).distance)
_compute_precise_gradient = make_gradient_function(
    lambda x, y: sinkhorn.solve(x, y, iterations=400, tolerance=1e-4).distance
)


def _list_installed_peers() -> dict[str, Any]:
    solve_with_geomloss = partial(transport_peers.solve_with_geomloss, scaling=0.98)
    return {
        name: solver
        for name, solver, library in [
            ("OTT-JAX", transport_peers.solve_with_ott, "OTT-JAX"),
            ("GeomLoss multiscale, scaling 0.98", solve_with_geomloss, "GeomLoss with KeOps"),
            ("POT, 175 iterations", transport_peers.solve_with_pot, "POT"),
        ]
        if is_installed(library)
    }


def benchmark_sinkhorn(inputs: Inputs) -> Iterator[Measurement]:
    """Times `sinkhorn.solve` at 2,048 points against OTT-JAX, GeomLoss and POT."""
    all_peers = _list_installed_peers()
    sweep_peers = {name: solver for name, solver in all_peers.items() if name == "OTT-JAX"}
    cases = [(f"2,048, {name}", pair, all_peers) for name, pair in inputs.make_pairs(2048).items()]
    cases += [(name, pair, sweep_peers) for name, pair in inputs.make_degenerate_pairs((256, 1000))]
    ott_comparisons = []
    for name, (x, y), peers in cases:
        compute_gradient = partial(_compute_gradient, tf.constant(x), tf.constant(y))
        timing, *peer_timings = time_interleaved(
            compute_gradient, *(partial(solver, x, y) for solver in peers.values())
        )
        if is_installed("POT"):
            expected = transport_peers.solve_with_newton(x, y)
        else:
            expected = _compute_precise_gradient(x, y).numpy()
        error = compute_relative_error(timing.result, expected)
        row = Measurement(
            f"Sinkhorn, {name}",
            timing.seconds,
            check=f"gradient error {error:.1%}",
            matches_reference=error < _MAX_GRADIENT_ERROR
            and is_consistent_with_cpu(compute_gradient, timing.result, _MAX_GRADIENT_ERROR),
        )
        if not peers:
            yield row
        for peer, peer_timing in zip(peers, peer_timings, strict=True):
            yield _add_peer(row, peer, peer_timing, expected)
            if peer == "OTT-JAX" and peers is all_peers:
                ott_comparisons.append((timing.seconds, peer_timing.seconds))
    if ott_comparisons:
        seconds, ott_seconds = map(statistics.geometric_mean, zip(*ott_comparisons, strict=True))
        yield Measurement("Sinkhorn, 2,048, geometric mean", seconds, "OTT-JAX", ott_seconds)


def _add_peer(row: Measurement, peer: str, peer_timing: Timed, expected: Any) -> Measurement:
    check = f"{row.check}, theirs {compute_relative_error(peer_timing.result, expected):.1%}"
    return row._replace(peer=peer, peer_seconds=peer_timing.seconds, check=check)


def benchmark_large_sinkhorn(inputs: Inputs) -> Iterator[Measurement]:
    """Times `sinkhorn.solve` at 16,384 and 65,536 points against GeomLoss, and measures memory.

    A float64 plan does not fit in memory, so the reference is our solver at a tighter tolerance.
    """
    cases = [
        (f"{point_count:,}, {name}", pair)
        for point_count in (16_384, 65_536)
        for name, pair in list(inputs.make_pairs(point_count).items())[1:]
    ]
    compiled_shapes = set()
    for name, (x, y) in [*cases, *inputs.make_degenerate_pairs((4096, 100_000))]:
        if x.shape not in compiled_shapes:
            compiled_shapes.add(x.shape)
            _compute_gradient(tf.constant(x), tf.constant(x))
        timing = time_once(partial(_compute_gradient, tf.constant(x), tf.constant(y)))
        expected = _compute_precise_gradient(x, y).numpy()
        error = compute_relative_error(timing.result, expected)
        row = Measurement(
            f"Sinkhorn, {name}",
            timing.seconds,
            check=f"gradient error {error:.1%}",
            matches_reference=error < _MAX_GRADIENT_ERROR,
        )
        if is_installed("GeomLoss with KeOps"):
            transport_peers.solve_with_geomloss(x[:500], y[:500], 0.9)  # Compiles its kernels.
            peer_timing = time_once(partial(transport_peers.solve_with_geomloss, x, y, 0.9))
            row = _add_peer(row, "GeomLoss multiscale, scaling 0.9", peer_timing, expected)
        yield row
    command = [sys.executable, "-c", _MEMORY_PROBE_SCRIPT]
    probe_timing = time_once(
        lambda: subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )
    yield Measurement(
        "Sinkhorn, 65,536 in a new process, with imports and compilation",
        probe_timing.seconds,
        check=str(probe_timing.result).strip(),
    )
