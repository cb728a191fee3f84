"""S3DIS with the additions: the recipe of the preset `segment-s3dis`.

python -m experiments.segment --config=configs/s3dis_improved.py --config.data.root=DIR

The preset was trained on 32 rooms of Area 6, with --config.data.test='office_3?'.
"""

from ml_collections import ConfigDict

from configs import scenes


def get_config() -> ConfigDict:
    config = scenes.get_config()
    config.data.name = "s3dis"
    config.data.root = "data/s3dis"
    config.data.points = 16_384
    config.data.mix = 0.2
    config.data.paste = ("chair", "sofa", "table", "bookcase")
    config.model.voxel = 0.06
    config.model.features = ("colour",)
    config.model.align = True
    config.loss.balance = 0.2
    config.train.batch_size = 1
    config.train.steps = 9000
    config.train.validate_every = 1500
    config.eval.votes = 1
    config.eval.thinned = True
    return config
