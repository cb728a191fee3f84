"""The HilbertNet paper's part segmentation recipe on ShapeNetPart.

python -m experiments.segment --config=configs/hilbertnet_shapenetpart.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.segment()
    config.data.name = "shapenetpart"
    config.data.root = "data/shapenetpart"
    config.data.points = 2048
    config.data.up_axis = 1
    config.data.rotate = True
    config.data.mirror = True
    config.data.jitter = 0.01
    config.model.objects = True
    config.model.network = "hilbertnet"
    config.model.hilbertnet.resolution = 64
    config.train.learning_rate = 1e-3
    config.train.batch_size = 16
    config.train.epochs = 200
    config.train.schedule = "halving"
    config.eval.validation_examples = 256
    return config
