"""Classification of ModelNet40 or your own class directories, with the neighbour network.

python -m experiments.classify --config=configs/classes.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.classify()
    config.data.root = "data/modelnet40"
    config.data.mirror = True
    config.data.stretch = 0.2
    config.data.jitter = 0.008
    config.data.thinning = 0.6
    config.model.network = "neighbours"
    config.model.size = "M"  # This and the next two are for --config.model.network=point2point.
    config.model.offsets = True
    config.model.second_curve = True
    config.model.neighbours.widths = (32, 64, 128)
    config.model.neighbours.depths = (1, 2, 2)
    config.model.head = 256
    config.model.hilbertnet.width = 0.5  # For --config.model.network=hilbertnet.
    config.model.hilbertnet.image_width = 1.0
    config.model.hilbertnet.resolution = 32
    config.loss.smoothing = 0.2
    config.train.steps = 8000
    config.train.optimizer = "muon"
    config.train.learning_rate = 3e-3
    config.train.weight_decay = 0.05
    config.train.schedule = "cosine"
    config.train.validate_every = 2000
    config.train.checkpoint_every = 500
    return config
