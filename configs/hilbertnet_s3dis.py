"""The HilbertNet paper's recipe on S3DIS, with Area 5 as the test split.

python -m experiments.segment --config=configs/hilbertnet_s3dis.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.segment()
    config.data.name = "s3dis"
    config.data.root = "data/s3dis"
    config.data.points = 4096
    config.data.rotate = True
    config.data.mirror = True
    config.data.jitter = 0.1
    config.model.features = ("colour",)
    config.model.network = "hilbertnet"
    config.model.hilbertnet.resolution = 128
    config.train.learning_rate = 1e-3
    config.train.batch_size = 8
    config.train.epochs = 80
    config.train.schedule = "halving"
    return config
