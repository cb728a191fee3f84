"""A small autoencoder on generated shapes: no download, a few minutes on two cores.

python -m experiments.reconstruct --config=configs/demo.py
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.reconstruct()
    config.data.name = "generated"
    config.data.points = 1024
    config.model.size = "S"
    config.model.offsets = True
    config.model.centroids = True
    config.train.batch_size = 4
    config.train.steps = 800
    config.train.learning_rate = 4e-3
    config.train.schedule = "cosine"
    config.train.validate_every = 200
    config.train.checkpoint_every = 200
    return config
