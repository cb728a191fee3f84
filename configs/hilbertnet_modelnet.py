"""The HilbertNet paper's classification recipe on ModelNet40.

python -m experiments.classify --config=configs/hilbertnet_modelnet.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.classify()
    config.data.root = "data/modelnet40"
    config.data.points = 1024
    config.data.rotate = True
    config.data.mirror = True
    config.data.jitter = 0.01
    config.model.network = "hilbertnet"
    config.model.hilbertnet.resolution = 64
    config.train.learning_rate = 1e-3
    config.train.batch_size = 16
    config.train.epochs = 200
    config.train.schedule = "halving"
    return config
