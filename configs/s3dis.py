"""The Point2Point paper's segmentation recipe on S3DIS, with point dropout up to 0.6.

python -m experiments.segment --config=configs/s3dis.py --config.data.root=DIR

The test split is Area 5. To change it, add --config.data.test=Area_6 or 'office_3?'.
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.segment()
    config.data.name = "s3dis"
    config.data.root = "data/s3dis"
    config.data.thinning = 0.6
    config.model.size = "L"
    config.model.features = ("colour",)
    config.train.learning_rate = 1e-3
    config.train.batch_size = 1
    config.train.epochs = 150
    config.eval.thinned = True
    return config
