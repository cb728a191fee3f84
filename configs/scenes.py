"""Segmentation of your own labelled files, with the neighbour network.

python -m experiments.segment --config=configs/scenes.py --config.data.root=DIR

Add --model=segment-s3dis to fine-tune a preset, and --mode=eval to evaluate it unchanged.
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.segment()
    config.data.name = "folder"
    config.data.root = "data/scenes"
    config.data.rotate = True
    config.data.mirror = True
    config.data.stretch = 0.1
    config.data.jitter = 0.1
    config.data.thinning = 0.4
    config.data.voxel_jitter = 0.2
    config.data.drop_features = 0.15
    config.data.recolour = 0.25
    config.data.balance = 0.5
    config.model.network = "neighbours"
    config.model.size = "M"  # This and the next two are for --config.model.network=point2point.
    config.model.offsets = True
    config.model.second_curve = True
    config.model.voxel = 0.0
    config.model.features = ("auto",)
    config.loss.smoothing = 0.1
    config.loss.overlap = 1.0
    config.train.batch_size = 2
    config.train.steps = 2000
    config.train.optimizer = "muon"
    config.train.learning_rate = 4e-3
    config.train.weight_decay = 0.05
    config.train.schedule = "cosine"
    config.train.validate_every = 500
    config.train.checkpoint_every = 250
    return config
