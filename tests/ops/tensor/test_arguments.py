"""Option validation, through the Chamfer and Sinkhorn ops and their Keras losses."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from ops import chamfer, sinkhorn
from ops.errors import InputError
from point2point import losses

X, Y = np.float32([[[0, 0, 0], [1, 0, 0]]]), np.float32([[[0, 0, 0], [3, 0, 0]]])
SINKHORN_ENTRY_POINTS = [
    functools.partial(sinkhorn.solve, X, Y),
    functools.partial(sinkhorn.divergence, X, Y),
    losses.Sinkhorn,
]
CHAMFER_OP = functools.partial(chamfer.distance, X, Y)


@pytest.mark.parametrize("name", ["x_mask", "y_mask"])
@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.array([[0.25, 0.75]]), "dtype float64"),
        ([[1.0, 0.0]], "dtype float64"),
        (np.ones((1, 2), "float32"), "dtype float32"),
        (np.array([[1, 2]]), "the value 2"),
        ([[1, -1]], "the value -1"),
        ([["True", "False"]], "dtype str"),
    ],
)
def test_non_boolean_mask_is_rejected(name, mask, cause):
    for function in [*SINKHORN_ENTRY_POINTS, CHAMFER_OP]:
        with pytest.raises(InputError, match=f"`{name}` must be boolean.*got {cause}"):
            function(**{name: mask})


@pytest.mark.parametrize("convert", [tf.constant, tf.Variable])
def test_values_of_eager_tensors_are_validated(convert):
    with pytest.raises(InputError, match=r"`x_mask`.*the value 7"):
        CHAMFER_OP(x_mask=convert([[7, 0]]))
    with pytest.raises(InputError, match=r"`epsilon`.*got 0\.0"):
        sinkhorn.solve(X, Y, convert(0.0))


def test_traced_float_mask_is_rejected():
    traced = tf.function(lambda mask: CHAMFER_OP(x_mask=mask), autograph=False)
    with pytest.raises(InputError, match=r"`x_mask`.*dtype float32"):
        traced(tf.ones((1, 2)))


@pytest.mark.parametrize("mask", [[[1, 0]], np.uint8([[1, 0]]), np.int32([[1, 0]])])
def test_mask_of_zeros_and_ones_acts_as_boolean(mask):
    traced = tf.function(lambda mask: CHAMFER_OP(y_mask=mask), autograph=False)
    assert float(CHAMFER_OP(y_mask=mask)[0]) == float(traced(mask)[0]) == 0.5


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("blur", 0.05),
        *(("epsilon", value) for value in (0, -1, np.nan, np.inf, "1e-3", None, True, [0.1, 0.2])),
        ("epsilon", np.float32(-1)),
        *(("iterations", value) for value in (0, 2.5, np.inf, 2**31)),
        *(("cost", value) for value in ("l3", 2, ["l1"])),
        *(("reach", value) for value in (0, np.inf)),
        *(("tolerance", value) for value in (-1e-3, np.nan, None)),
        ("accelerate", "false"),
    ],
)
def test_sinkhorn_names_an_unknown_or_invalid_option(name, value):
    for function in SINKHORN_ENTRY_POINTS:
        with pytest.raises(InputError, match=f"^`{name}` "):
            function(**{name: value})


@pytest.mark.parametrize(
    ("name", "value"), [("convention", "mean"), ("convention", ["sum"]), ("squared", True)]
)
def test_chamfer_names_an_unknown_or_invalid_option(name, value):
    for function in (CHAMFER_OP, losses.Chamfer):
        with pytest.raises(InputError, match=f"^`{name}` "):
            function(**{name: value})


def test_positional_options_are_validated():
    for function in SINKHORN_ENTRY_POINTS:
        with pytest.raises(InputError, match=r"`iterations` must be an integer.*got 0\.001"):
            function(175, 1e-3)
    for function in (CHAMFER_OP, losses.Chamfer):
        with pytest.raises(InputError, match=r"`convention` must be one of.*got 'mean'"):
            function("mean")


def test_sinkhorn_loss_rejects_a_non_boolean_debias():
    with pytest.raises(InputError, match="`debias`"):
        losses.Sinkhorn(debias="false")


def test_losses_with_valid_options_survive_serialisation():
    options = {"cost": "l1", "reach": None, "debias": True, "accelerate": False, "tolerance": 0}
    for loss in (losses.Sinkhorn(0.05, 1e3, **options), losses.Chamfer("larger", name="custom")):
        restored = keras.losses.deserialize(keras.losses.serialize(loss))
        assert (type(restored), restored.get_config()) == (type(loss), loss.get_config())
