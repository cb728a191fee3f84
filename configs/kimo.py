"""The paper's reconstruction recipe on KIMO-5: scenes of up to 22 of KITTI's objects.

python -m experiments.reconstruct --config=configs/kimo.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import shapenet


def get_config() -> ConfigDict:
    config = shapenet.get_config()
    config.data.name = "kimo"
    config.data.root = "data/kitti_objects"
    config.data.grid = 5
    config.data.up_axis = 2
    return config
