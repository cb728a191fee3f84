"""Each test exercises one private name of Keras, TensorFlow or XLA, which an upgrade may change."""

import contextlib
import os

import keras
import numpy as np
import pytest
import tensorflow as tf

from ops.tensor import backend
from tests.support import run_python

COMPILE_WITH_FLAGS = """
import sys
from ops.tensor import backend
backend.disable_library_fusions()
backend.set_xla_cache_directory(sys.argv[1])
sys.modules["jax"] = None  # TensorFlow would import it, which is slow.
import tensorflow as tf
with tf.device("CPU"):
    print(int(tf.function(lambda x: x * x, autograph=False, jit_compile=True)(tf.constant(3.0))))
"""


@contextlib.contextmanager
def report_changed_api(private_name):
    """Adds the cause and the remedy to any failure in the block."""
    try:
        yield
    except Exception as error:
        error.add_note(
            f"{private_name} changed in TensorFlow {tf.__version__} or Keras {keras.__version__}. "
            "Update its use in ops/tensor/backend.py."
        )
        raise


def test_xla_accepts_the_fusion_and_cache_flags(tmp_path):
    """Runs in a subprocess, because XLA reads its flags once and aborts on an unknown one."""
    cache_directory = tmp_path / "xla cache"
    process = run_python("-c", COMPILE_WITH_FLAGS, cache_directory, TF_XLA_FLAGS="")
    with report_changed_api("A flag in XLA_FLAGS or TF_XLA_FLAGS"):
        assert (process.returncode, process.stdout.strip()) == (0, "9"), process.stderr[-2000:]
    with report_changed_api("--tf_xla_persistent_cache_directory"):
        assert list(cache_directory.glob("*")), "XLA stored no executable"


def test_disable_library_fusions_gives_precedence_to_existing_flags(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--user_flag")
    backend.disable_library_fusions()
    assert os.environ["XLA_FLAGS"].split() == [
        "--xla_cpu_experimental_ynn_fusion_type=",
        "--user_flag",
    ]


def test_list_layers_returns_the_model_and_each_nested_layer_once():
    shared_layer, leaf_layer = keras.layers.ReLU(), keras.layers.Dense(2)
    inner_model = keras.Sequential([shared_layer, leaf_layer])
    model = keras.Sequential([shared_layer, inner_model])
    with report_changed_api("Layer._flatten_layers"):
        assert sorted(map(id, backend.list_layers(model))) == sorted(
            map(id, [model, inner_model, shared_layer, leaf_layer])
        )


def test_get_adam_momentum_returns_each_variables_first_moment():
    variables = [keras.Variable(np.zeros(2, "float32")) for _ in range(2)]
    optimizer = keras.optimizers.Adam(beta_1=0.75)
    optimizer.apply([tf.constant([4.0, -8.0]), tf.constant([12.0, 16.0])], variables)
    with report_changed_api("Adam._momentums or Optimizer._get_variable_index"):
        momenta = [backend.get_adam_momentum(optimizer, variable) for variable in variables]
        assert [momentum.numpy().tolist() for momentum in momenta] == [[1, -2], [3, 4]]


@pytest.mark.parametrize(
    ("operation_type", "shapes", "options", "expected"),
    [
        ("MatMul", {"a": (3, 5), "b": (5, 7)}, {}, 2 * 3 * 5 * 7),
        ("BatchMatMulV2", {"x": (4, 3, 5), "y": (4, 5, 7)}, {}, 2 * 4 * 3 * 5 * 7),
        (
            "Conv2D",
            {"input": (1, 4, 6, 5), "filter": (3, 3, 5, 7)},
            {"strides": [1, 1, 1, 1], "padding": "SAME"},
            2 * (4 * 6) * (3 * 3 * 5) * 7,
        ),
        ("Identity", {"input": (3, 5)}, {}, 0),
    ],
)
def test_count_operation_flops_matches_hand_counts(operation_type, shapes, options, expected):
    with tf.Graph().as_default():
        inputs = {name: tf.zeros(shape) for name, shape in shapes.items()}
        operation = getattr(tf.raw_ops, operation_type)(**inputs, **options).op
    with report_changed_api("tensorflow.python.framework.ops.get_stats_for_node_def"):
        assert backend.count_operation_flops(operation) == expected


@pytest.mark.parametrize("is_traced", [False, True])
def test_is_gradient_tape_active_only_while_a_tape_records(is_traced):
    states = []

    def record_states():
        states.append(backend.is_gradient_tape_active())
        with tf.GradientTape() as tape:
            states.append(backend.is_gradient_tape_active())
            with tape.stop_recording():
                states.append(backend.is_gradient_tape_active())
        states.append(backend.is_gradient_tape_active())

    with report_changed_api("tensorflow.python.eager.record.could_possibly_record"):
        (tf.function(record_states, autograph=False) if is_traced else record_states)()
        assert states == [False, True, False, False]


def test_apply_optimization_barrier_appears_in_the_hlo():
    static_shapes = []

    @tf.function(autograph=False, jit_compile=True)
    def compute_output(x):
        doubled = backend.apply_optimization_barrier(x * 2)
        static_shapes.append(doubled.shape)
        return doubled + 1

    x = tf.constant([[1.0, 2.0, 3.0]])
    with report_changed_api("tf2xla's optimization_barrier or get_enclosing_xla_context"):
        assert "opt-barrier" in compute_output.experimental_get_compiler_ir(x)("hlo")
        assert compute_output(x).numpy().tolist() == [[3, 5, 7]]
        assert static_shapes == [(1, 3)]


def test_apply_optimization_barrier_adds_no_operation_outside_xla():
    """The barrier has no kernel outside XLA, so it would break eager calls and exported graphs."""
    x = tf.constant([1.0, 2.0])
    traced = tf.function(backend.apply_optimization_barrier, autograph=False)
    with report_changed_api("tf.__internal__.get_enclosing_xla_context"):
        assert backend.apply_optimization_barrier(x) is x
        operations = traced.get_concrete_function(x).graph.get_operations()
        assert {operation.type for operation in operations} == {"Placeholder", "Identity"}
