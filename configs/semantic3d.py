"""The Point2Point paper's segmentation recipe on Semantic3D, with point dropout up to 0.6.

python -m experiments.segment --config=configs/semantic3d.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import s3dis


def get_config() -> ConfigDict:
    config = s3dis.get_config()
    config.data.name = "semantic3d"
    config.data.root = "data/semantic3d"
    config.model.voxel = 0.1
    config.model.features = ("colour", "intensity")
    return config
