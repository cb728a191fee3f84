"""Part segmentation on ShapeNetPart: the recipe of the preset `segment-shapenetpart`.

python -m experiments.segment --config=configs/shapenetpart.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import scenes


def get_config() -> ConfigDict:
    config = scenes.get_config()
    config.data.name = "shapenetpart"
    config.data.root = "data/shapenetpart"
    config.data.points = 1024
    config.data.up_axis = 1
    config.data.rotate = False
    config.data.mirror = False
    config.data.stretch = 0.1
    config.data.jitter = 0.005
    config.data.thinning = 0.3
    config.data.voxel_jitter = 0.0
    config.model.objects = True
    config.model.voxel = 0.001
    config.model.features = ()
    config.model.neighbours.widths = (32, 64, 96, 128)
    config.train.batch_size = 8
    config.train.steps = 5000
    config.train.validate_every = 1250
    config.eval.validation_examples = 256
    return config
