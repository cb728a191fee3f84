"""SemanticKITTI with the additions: the recipe of the preset `segment-semantickitti`.

python -m experiments.segment --config=configs/semantickitti.py --config.data.root=DIR

The test split is sequence 08, and the validation split is 06.
"""

from ml_collections import ConfigDict

from configs import scenes


def get_config() -> ConfigDict:
    config = scenes.get_config()
    config.data.name = "semantickitti"
    config.data.root = "data/semantickitti"
    config.data.points = 8192
    config.data.thinning = 0.3
    config.data.voxel_jitter = 0.0
    config.data.sensor_height = 1.73
    config.data.min_range = 2.0
    config.model.network = "point2point"
    config.model.local_shape = True
    config.model.voxel = 0.2
    config.model.features = ("intensity",)
    config.loss.smoothing = 0.0
    config.train.optimizer = "adam"
    config.train.steps = 3000
    config.train.validate_every = 1000
    return config
