"""Cloud to difference from one scan, with a Sinkhorn loss suited to scans.

python -m experiments.occupancy --config=configs/kitti_difference.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import kitti


def get_config() -> ConfigDict:
    config = kitti.get_config()
    config.data.mirror = True
    config.data.reverse = True
    config.model.size = "S"
    config.model.offsets = True
    config.model.second_curve = True
    config.loss.epsilon = 1e-4
    config.loss.reach = 0.03
    config.loss.debias = True
    config.train.steps = 3000
    config.train.learning_rate = 3e-3
    config.train.schedule = "cosine"
    return config
