from unittest import mock

import numpy as np
import pytest

from experiments.cli import settings
from experiments.networks import label_networks, reconstruction_networks, table
from ops.errors import InputError


def test_one_table_entry_adds_a_network():
    config = settings.load_config_file("configs/classes.py")
    config.classes = ("a", "b")
    config.model.network = "first_point"
    config.model.second_curve = False
    network = table.Network(classification=lambda _, inputs: inputs[0][:, 0])
    with mock.patch.dict(table.NETWORKS, first_point=network):
        model = label_networks.build_classification_network(config)
    assert model(np.ones((3, 5, 3))).shape == (3, 2)


def test_network_without_an_autoencoder_is_rejected_for_reconstruction():
    config = settings.load_config_file("configs/demo.py")
    config.model.network = "pointnet"
    with pytest.raises(InputError, match=r"model\.network.* point2point, foldingnet,.*'pointnet'"):
        reconstruction_networks.build_reconstruction_network(config)
