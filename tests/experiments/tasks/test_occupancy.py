"""The occupancy task, on simulated drives."""

import numpy as np
import tensorflow as tf

from datasets.transforms import scans
from experiments.cli import settings
from experiments.inference import graphs
from experiments.inference.stream import OccupancyStream
from experiments.tasks.occupancy import Occupancy
from ops import distances
from point2point import layers
from tests.support import run_training, save_scan, simulate_street_scan


def test_differences_by_index_and_by_matching():
    current, previous = np.float32([[[0, 0], [5, 5]], [[4, 5], [0, 1]]])[:, None]
    assert layers.Differences()([current, previous]).numpy().tolist() == [[[-4, -5], [5, 4]]]
    assert layers.Differences(True)([current, previous]).numpy().tolist() == [[[0, -1], [1, 0]]]


def test_paper_method_trains_streams_and_exports(tmp_path):
    for index in range(22):
        save_scan(tmp_path / f"drive/{index}.bin", simulate_street_scan(0.8 * index))
    fields = {
        "data__root": tmp_path / "drive",
        "data__points": 128,
        "model__size": "S",
        "model__removed_mfa": 7,
        "model__bfa": False,
        "model__attention": False,
        "model__method": "difference_to_difference",
        "model__differences": "matching",
        "loss__name": "chamfer",
        "train__steps": 3,
    }
    workdir, metrics = run_training("occupancy", "kitti", tmp_path / "run", **fields)
    assert set(metrics["baselines"]) == {"repeat the last scan", "constant velocity"}
    assert set(metrics["tables"]) == {"By range", "Drive drive"}
    assert (workdir / "grids.png").exists()
    stream = OccupancyStream(workdir)
    expected = [stream.push(simulate_street_scan(position)).points for position in (0, 1)][-1]
    views = scans.stack_views([scan.points for scan in stream.scan_history], 30, 128)[None]
    actual = tf.saved_model.load(str(workdir / "saved_model")).serve(views)["points"].numpy()[0]
    assert distances.compute_nearest_distances(expected, actual)[0].max() < 1e-3
    assert np.linalg.norm(actual - views[0, 1], axis=1).max() < 5  # Keeps the input's order.


def test_merged_method_inputs_do_not_depend_on_future_scans(rng):
    config = settings.load_config_file("configs/kitti_merged.py")
    config.data.update(reverse=False, points=64)

    def make_scans():
        clouds = rng.uniform(-40, 40, (3, 500, 2)).astype("f4")
        return [scans.Scan.from_points(cloud, np.eye(3)) for cloud in clouds]

    task, scan_history = Occupancy(config), make_scans()
    records = [{"past": scan_history, "future": make_scans()} for _ in range(2)]
    examples = [task.make_example(record, np.random.default_rng(0), True) for record in records]
    assert not np.array_equal(examples[0]["target_points"], examples[1]["target_points"])
    tf.nest.map_structure(np.testing.assert_array_equal, *map(graphs.select_inputs, examples))
