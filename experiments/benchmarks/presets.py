"""End-to-end benchmarks of the presets: streaming occupancy, and segmentation of a scan file."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from datasets import writing
from experiments import console
from experiments.benchmarks import ground
from experiments.benchmarks.availability import is_installed
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.measure import Measurement
from experiments.inference.scene_files import SceneLabeller
from experiments.inference.stream import OccupancyStream
from experiments.metrics.timing import time_interleaved, time_once

_ROUND_COUNT = 21


def benchmark_occupancy(inputs: Inputs) -> Iterator[Measurement]:
    """Times `OccupancyStream.push` against Patchwork++'s ground removal of the same scan."""
    stream = OccupancyStream()
    *scan_history, scan = inputs.scans
    seconds_by_round = []
    with ground.start_patchwork(inputs.patchwork_python) as peer:
        for _ in range(_ROUND_COUNT):
            stream.reset()
            for previous_scan in scan_history:
                stream.push(previous_scan)
            seconds = time_once(lambda: stream.push(scan).points).seconds
            seconds_by_round.append([seconds, peer(scan, "").seconds if peer else np.nan])
    seconds, peer_seconds = np.median(seconds_by_round, axis=0)
    workload = f"Occupancy, from a scan of {len(scan):,} to the next one"
    if peer:
        check = f"{seconds / peer_seconds:.1f} times its time"
        yield Measurement(workload, seconds, f"{ground.PEER} alone", peer_seconds, check)
    else:
        yield Measurement(workload, seconds)


def _make_randla_net_peers(scan_path: Path) -> dict[str, Callable[[], Any]]:
    """Returns inference functions of an untrained RandLA-Net with its SemanticKITTI settings."""
    try:
        import open3d.ml.torch as ml
    except (ImportError, RuntimeError) as error:  # A missing libusb, or another PyTorch version.
        console.print_note(f"Skipped Open3D-ML, which failed to import: {error}")
        return {}
    import torch
    from open3d._ml3d.torch.dataloaders import DefaultBatcher

    model = ml.models.RandLANet(augment={"recenter": {"dim": [0, 1]}}, device="cpu").eval()
    pipeline = ml.pipelines.SemanticSegmentation(model, device="cpu")

    def read_scan() -> dict[str, Any]:
        points = np.fromfile(scan_path, "<f4").reshape(-1, 4)[:, :3]
        return {"point": points, "feat": None, "label": np.zeros(len(points), np.int32)}

    def run_full_inference() -> np.ndarray:
        return pipeline.run_inference(read_scan())["predict_labels"]

    def run_single_pass() -> np.ndarray:
        """Runs the minimum number of crops that could cover the scan. `run_inference` runs more."""
        attributes = {"split": "test"}
        data, crop_size = model.preprocess(read_scan(), attributes), model.cfg.num_points

        def sample_crop(pc: np.ndarray, search_tree: Any, **_: Any) -> tuple[Any, ...]:
            indices = np.resize(
                search_tree.query(pc[:1], k=min(crop_size, len(pc)))[1][0], crop_size
            )
            return pc[indices], indices, pc[:1]

        model.trans_point_sampler = sample_crop
        with torch.no_grad():
            for _ in range(math.ceil(len(data["point"]) / crop_size)):
                batch = DefaultBatcher().collate_fn([model.transform(data, attributes)])
                scores = model(batch)
        return scores.numpy()

    return {
        "RandLA-Net, Open3D-ML's run_inference": run_full_inference,
        "RandLA-Net, one pass": run_single_pass,
    }


def benchmark_segmentation(inputs: Inputs) -> Iterator[Measurement]:
    """Times `segment-semantickitti`, from a scan file to labels, against RandLA-Net."""
    labeller = SceneLabeller("segment-semantickitti")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        writing.write(scan_path := Path("scan.bin"), inputs.scans[0])
        peers = _make_randla_net_peers(scan_path) if is_installed("Open3D-ML") else {}
        timing, *peer_timings = time_interleaved(lambda: labeller(scan_path).ids, *peers.values())
    point_count = len(inputs.scans[0])
    workload = f"Labels for a file of {point_count:,}"
    throughput = f"{point_count / timing.seconds:,.0f} points per second"
    for peer, peer_timing in zip(peers, peer_timings, strict=True):
        yield Measurement(workload, timing.seconds, peer, peer_timing.seconds, throughput)
    if not peers:
        yield Measurement(workload, timing.seconds, check=throughput)
