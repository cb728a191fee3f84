import pkgutil
import sys

import numpy as np
import pytest

from experiments import benchmark
from experiments.benchmarks import availability, geometry, ground, inputs, measure, network
from experiments.metrics import timing
from ops.errors import InputError
from point2point import layers


@pytest.mark.parametrize("function_name", benchmark.SUITES.values())
def test_suites_name_existing_functions(function_name):
    assert callable(pkgutil.resolve_name(f"experiments.benchmarks.{function_name}"))


def test_print_table_prints_ratios_and_returns_failed_workloads(capsys):
    rows = [
        measure.Measurement("a", 0.002, "peer", 0.05, "same"),
        measure.Measurement("b", 1.5, matches_reference=False),
    ]
    assert measure.print_table(rows) == ["b"]
    assert "| a | 2 ms | peer | 50 ms | 25.0x | same |" in capsys.readouterr().out


def test_benchmark_chamfer_passes_on_generated_inputs():
    generated_inputs = inputs.Inputs(None, [], sweep=False)
    rows = list(geometry.benchmark_chamfer(generated_inputs))
    assert len(rows) == 2 and all(row.matches_reference for row in rows)
    assert generated_inputs.description == "Scans: simulated. Shapes: generated."


def test_list_missing_peers_covers_only_the_selected_suites(monkeypatch):
    monkeypatch.setitem(sys.modules, "fpsample", None)
    assert availability.list_missing_peers(["chamfer"], None) == []
    assert availability.list_missing_peers(["sampling", "ground"], "python3.12") == ["fpsample"]
    assert "Patchwork++" in availability.list_missing_peers(["ground"], None)[0]


def test_start_patchwork_names_an_interpreter_without_the_peer():
    with (
        pytest.raises(InputError, match="Install pypatchworkpp"),
        ground.start_patchwork(sys.executable) as segment,
    ):
        segment(np.ones((3, 3)), "")


def test_score_ground_matches_hand_computed_values():
    ids = np.array([40, 72, 48, 10, 50, 70, 40])  # Vegetation and the point at 31 m are not scored.
    points = np.c_[[1, 1, 1, 1, 1, 1, 31], np.zeros((7, 2))]
    above_mask = np.array([0, 1, 1, 0, 1, 0, 1], bool)
    scores = ground.score_ground(lambda *_: timing.Timed(2, above_mask), [("", points, ids)])
    assert scores == pytest.approx({"precision": 1 / 2, "recall": 1 / 3, "F1": 0.4, "seconds": 2})


def test_use_stock_layers_preserves_the_output(rng):
    x = rng.normal(size=(2, 16, 8)).astype("f4")
    layer = layers.MultiScaleFeatureAggregation()
    expected = layer(x).numpy()
    with network.use_stock_layers():
        reference_layer = layers.MultiScaleFeatureAggregation()
        reference_layer(x)
        reference_layer.set_weights(layer.get_weights())
        assert type(reference_layer.aggregate.convolution).__name__ == "Conv1D"
        assert np.asarray(reference_layer(x)) == pytest.approx(expected, abs=1e-5)
