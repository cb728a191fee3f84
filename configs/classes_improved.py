"""Classification of ModelNet40 or your own class directories: the recipe of `classify-modelnet40`.

python -m experiments.classify --config=configs/classes_improved.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.classify()
    config.data.root = "data/modelnet40"
    config.data.mirror = True
    config.data.quarter_turns = 0.15
    config.data.stretch = 0.25
    config.data.jitter = 0.008
    config.data.thinning = 0.6
    config.model.network = "hilbertnet"
    config.model.hilbertnet.width = 0.5
    config.model.hilbertnet.image_width = 1.0
    config.model.hilbertnet.resolution = 16
    config.model.hilbertnet.stride = 8
    config.model.hilbertnet.gathering = "trilinear"
    config.model.hilbertnet.neighbours = 10
    config.model.hilbertnet.wide = True
    config.model.head = 256
    config.model.size = "M"  # Size and offsets apply to --config.model.network=point2point.
    config.model.offsets = True
    config.model.second_curve = True
    config.model.local_shape = True
    config.model.octaves = 3
    config.loss.smoothing = 0.2
    config.train.batch_size = 32
    config.train.steps = 30_000
    config.train.optimizer = "muon"
    config.train.learning_rate = 4e-3
    config.train.weight_decay = 0.05
    config.train.dropout = 0.3
    config.train.schedule = "cosine"
    config.train.validate_every = 2000
    config.train.checkpoint_every = 500
    return config
