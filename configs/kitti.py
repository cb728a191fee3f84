"""The paper's occupancy recipe on KITTI, or on any directories of consecutive scans.

python -m experiments.occupancy --config=configs/kitti.py --config.data.root=DIR

Table IV varies --config.model.method and --config.model.size. docs/results.md has the scores.
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.occupancy()
    config.data.root = "data/kitti_raw"
    config.data.points = 2048
    config.model.method = "cloud_to_difference"
    config.model.size = "L"
    config.train.learning_rate = 1e-3
    config.train.batch_size = 1
    config.train.epochs = 450
    config.loss.iterations = 175
    config.loss.epsilon = 1e-3
    return config
