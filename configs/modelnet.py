"""Reconstruction on ModelNet40 or your own directory of shapes, with the additions enabled.

python -m experiments.reconstruct --config=configs/modelnet.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.reconstruct()
    config.data.name = "modelnet"
    config.data.root = "data/modelnet40"
    config.data.points = 1024
    config.data.stretch = 0.1
    config.model.size = "M"
    config.model.offsets = True
    config.model.centroids = True
    config.train.batch_size = 8
    config.train.epochs = 10
    config.train.learning_rate = 2e-3
    config.train.schedule = "cosine"
    return config
