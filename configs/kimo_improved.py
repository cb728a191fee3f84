"""Reconstruction on KIMO-5 with the additions enabled.

python -m experiments.reconstruct --config=configs/kimo_improved.py --config.data.root=DIR
"""

from ml_collections import ConfigDict

from configs import kimo, modelnet_improved


def get_config() -> ConfigDict:
    config = modelnet_improved.get_config()
    config.data = kimo.get_config().data
    config.train.steps = 1000
    config.eval.test_examples = 100  # Of 10,000. Each needs two exact assignments.
    return config
