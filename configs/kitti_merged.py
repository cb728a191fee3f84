"""Occupancy from several aligned scans: the recipe of the preset `occupancy-kitti`.

python -m experiments.occupancy --config=configs/kitti_merged.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import kitti


def get_config() -> ConfigDict:
    config = kitti.get_config()
    config.data.mirror = True
    config.data.reverse = True
    config.data.rotate = 1.0
    config.model.method = "merged"
    config.model.size = "S"
    config.model.offsets = True
    config.model.second_curve = True
    config.train.steps = 16_000
    config.train.learning_rate = 4e-3
    config.train.schedule = "cosine"
    config.train.validate_every = 4000
    return config
