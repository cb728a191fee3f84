"""The paper's reconstruction recipe on ShapeNetPart.

python -m experiments.reconstruct --config=configs/shapenet.py --config.data.root=DIR

For ShapeNetCore's meshes add --config.data.name=shapenetcore. docs/results.md has a score.
"""

from ml_collections import ConfigDict

from configs import base


def get_config() -> ConfigDict:
    config = base.reconstruct()
    config.data.name = "shapenetpart"
    config.data.root = "data/shapenetpart"
    config.data.points = 2048
    config.data.up_axis = 1
    config.model.size = "L"
    config.train.learning_rate = 1e-3
    config.train.batch_size = 1
    config.train.epochs = 450
    config.train.validate_every = 2000
    config.loss.iterations = 175
    config.loss.epsilon = 1e-3
    return config
