import numpy as np
import pytest

from ops import hilbert
from ops.errors import InputError
from point2point import layers, models


def normalise_channels(x, gamma, beta):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta


@pytest.mark.parametrize("training", [False, True])
def test_neighbour_block_equals_its_formula_on_edges(rng, training):
    x, positions = (np.float32(rng.normal(size=(17, width))) for width in (6, 3))
    indices = rng.integers(17, size=(17, 4), dtype=np.int32)
    block = layers.NeighbourBlock()
    block.build([(1, *array.shape) for array in (x, positions, indices)])
    block.set_weights([rng.normal(size=weight.shape) for weight in block.weights])
    kernel, position_kernel, gamma, beta, hidden_kernel, bias, *projection = block.get_weights()
    edges = (x[indices] - x[:, None]) @ kernel
    edges += (positions[indices] - positions[:, None]) @ position_kernel
    expected = x + normalise_channels(edges.max(axis=1), gamma, beta)
    hidden = np.maximum(expected @ hidden_kernel + bias, 0)
    expected += normalise_channels(hidden @ projection[0], *projection[1:])
    actual = block([x[None], positions[None], indices[None]], training=training)[0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_neighbour_geometry_of_one_offset_along_z():
    positions = np.float32([[(0, 0, 0), (0, 0, np.sqrt(15))]])
    geometry = np.array(layers.NeighbourGeometry()([positions, np.int32([[(0, 1), (1, 0)]])]))[0, 0]
    length = np.sqrt(15) / 2  # Compressed by (1 + 15)^(-1/4).
    extents = [0] * 17 + [length / np.sqrt(3)] * 4 + [length / np.sqrt(2)] * 4 + [length]
    np.testing.assert_allclose(np.sort(geometry[:26]), extents, atol=1e-6)
    np.testing.assert_allclose(
        geometry[26:], [0, 0, length / 2, 0, 0, length**2 / 2, 0, 0, 0], 1e-6
    )


def test_neighbour_backbone_ignores_translation_and_the_rest_of_the_batch(rng):
    coordinates = hilbert.sort(np.float32(rng.uniform(0, 10, (2, 101, 3))))
    points = np.dstack([coordinates, np.float32(rng.normal(size=(2, 101, 2)))])
    backbone = models.build_neighbour_backbone(5, (8, 8), (1, 1), drop_rate=0.0)
    translated = points[:1] + np.float32([30, -20, 5, 0, 0])
    np.testing.assert_allclose(backbone(translated, training=True), backbone(points)[:1], atol=2e-3)


@pytest.mark.parametrize("arguments", [(3,), (4, (8, 8), (1,)), (4, (0,), (1,))])
def test_neighbour_backbone_rejects_invalid_arguments(arguments):
    with pytest.raises(InputError, match=r"`channels`|`widths`"):
        models.build_neighbour_backbone(*arguments)
