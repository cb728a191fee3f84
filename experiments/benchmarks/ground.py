"""Benchmarks of ground removal against Patchwork++: time, and scores on SemanticKITTI."""

import contextlib
import functools
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from datasets.scenes import reader, scene
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.measure import Measurement
from experiments.metrics.timing import Timed, time_once
from ops.errors import InputError
from ops.ground import Ground

type Segmenter = Callable[[np.ndarray, str], Timed]  # (points, sequence name) -> above mask
type LabelledScan = tuple[str, np.ndarray, np.ndarray]  # Sequence name, points, label ids.

PEER = "Patchwork++"
_ROUND_COUNT = 21
_GROUND_IDS = (40, 44, 48, 49, 60, 72)  # Road, parking, sidewalk, other, lane marking, terrain.
_UNSCORED_IDS = (0, 1, 70)  # Unlabelled, outlier, vegetation.
_SCORED_RANGE = 30.0
_TUNING_SEQUENCES = ("00", "01", "02", "03", "04")  # Used to tune the constants of `Ground`.


def segment_ground(points: np.ndarray, sequence: str = "") -> Timed:
    """Times `Ground.above` on `points [N, 3]`. It is stateless, so `sequence` is unused."""
    return time_once(functools.partial(Ground().above, points))


@contextlib.contextmanager
def start_patchwork(python: str | None) -> Iterator[Segmenter | None]:
    """Context manager that runs Patchwork++ in a worker process.

    Args:
        python: a Python executable with pypatchworkpp installed, or None.

    Yields:
        A segmenter whose times exclude the pipe transfer, or None if `python` is None. The
        segmenter raises `InputError` if the worker has exited.
    """
    if not python:
        yield None
        return
    command = [python, "-I", str(Path(__file__).with_name("patchwork_worker.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:

        def segment_with_peer(points: np.ndarray, sequence: str) -> Timed:
            assert worker.stdin and worker.stdout
            with contextlib.suppress(BrokenPipeError):  # Reported below.
                worker.stdin.write(f"sequence-{sequence} {len(points)}\n".encode())
                worker.stdin.write(points.astype("f4").tobytes())
                worker.stdin.flush()
            if len(reply := worker.stdout.read(8 + len(points))) < 8 + len(points):
                with contextlib.suppress(BrokenPipeError):  # Would mask the error below.
                    worker.stdin.close()
                raise InputError(f"{PEER} failed under {python}. Install pypatchworkpp for it.")
            return Timed(float(np.frombuffer(reply[:8])[0]), np.frombuffer(reply[8:], bool))

        yield segment_with_peer


def read_held_out_scans(root: Path) -> Iterator[LabelledScan]:
    """Yields the labelled scans of SemanticKITTI's sequences that were not used for tuning."""
    for path in sorted(root.rglob("velodyne/[!.]*.bin")):
        if path.parts[-3] not in _TUNING_SEQUENCES and (labels := reader.find_label_file(path)):
            (chunk,) = scene.open_labelled_scene(reader.SceneReader(), [path, *labels])
            yield path.parts[-3], chunk.points.astype(np.float32), chunk.label_ids


def score_ground(segment: Segmenter, scans: Iterable[LabelledScan]) -> dict[str, float]:
    """Scores a ground segmenter on labelled scans.

    Args:
        segment: the segmenter.
        scans: as from `read_held_out_scans`.

    Returns:
        The "precision", "recall" and "F1" of the ground class, and the median "seconds".

    Raises:
        InputError: if `scans` is empty.
    """
    confusion, seconds = np.zeros(4), []
    for sequence, points, ids in scans:
        timing = segment(points, sequence)
        scored_mask = ~np.isin(ids, _UNSCORED_IDS) & (np.hypot(*points.T[:2]) < _SCORED_RANGE)
        outcomes = 2 * np.isin(ids, _GROUND_IDS) + ~timing.result
        confusion += np.bincount(outcomes[scored_mask], minlength=4)
        seconds.append(timing.seconds)
    if not seconds:
        raise InputError("--semantickitti must contain labelled scans of sequence 05 or later.")
    _, false_positives, false_negatives, true_positives = confusion
    return {
        "precision": true_positives / (true_positives + false_positives),
        "recall": true_positives / (true_positives + false_negatives),
        "F1": 2 * true_positives / (2 * true_positives + false_positives + false_negatives),
        "seconds": float(np.median(seconds)),
    }


def _make_measurement(
    workload: str, seconds: Sequence[float], check: str, is_correct: bool = True
) -> Measurement:
    if len(seconds) == 1:
        return Measurement(workload, seconds[0], check=check)
    return Measurement(workload, seconds[0], PEER, seconds[1], check, is_correct)


def benchmark_ground(inputs: Inputs) -> Iterator[Measurement]:
    """Times `Ground.above` against Patchwork++, and scores both on SemanticKITTI."""
    with start_patchwork(inputs.patchwork_python) as peer:
        segmenters = [segment_ground, *filter(None, [peer])]
        for scan in inputs.scans:
            rounds = [[segment(scan, "") for segment in segmenters] for _ in range(_ROUND_COUNT)]
            seconds = np.median([[timing.seconds for timing in row] for row in rounds], axis=0)
            agreement = np.mean(rounds[-1][0].result == rounds[-1][-1].result)
            check = f"{agreement:.1%} of the points equal" if peer else ""
            workload = f"Ground removal, a scan of {len(scan):,}"
            yield _make_measurement(workload, list(seconds), check, bool(agreement > 0.85))
        if inputs.semantickitti:
            root = Path(inputs.semantickitti)
            scores = [score_ground(segment, read_held_out_scans(root)) for segment in segmenters]
            medians = [metrics.pop("seconds") for metrics in scores]
            texts = (
                ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
                for metrics in scores
            )
            yield _make_measurement(
                "Ground removal, SemanticKITTI", medians, "; theirs ".join(texts)
            )
