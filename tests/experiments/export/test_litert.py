import json
import re

import numpy as np

from experiments.artifacts.workdir import PRESETS, Workdir
from experiments.export import litert
from experiments.tasks import initialisation
from tests.support import read_doc_examples, run_training, save_scan, simulate_street_scan


def build_small_model(preset, **model_fields):
    """Builds a preset's model, untrained and without the blocks that are slow to convert."""
    config = Workdir(PRESETS / preset).read_config()
    config.model.update(removed_mfa=7, bfa=False, attention=False, offsets=False, **model_fields)
    return config, initialisation.initialize_model(initialisation.create_task(config), None)


def test_deploy_model_writes_a_file_that_the_documented_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config, model = build_small_model("occupancy-kitti", second_curve=False)
    workdir = Workdir(tmp_path / "run")
    with workdir.lock_for_training():
        workdir.write_settings(config, {})
        model.save(workdir.model_file)
    scan_paths = [
        save_scan(tmp_path / f"{index}.bin", simulate_street_scan(index)) for index in range(3)
    ]
    litert.deploy_model(workdir.path, scan_paths, tmp_path / "occupancy.tflite", int8=False)
    assert float(re.search(r"Chamfer distance (\S+) m", capsys.readouterr().out)[1]) < 1e-3
    exec(*read_doc_examples("docs/deployment.md"), {})
    assert capsys.readouterr().out == "(1, 2048, 2)\n"


def test_convert_model_matches_tensorflow(rng):
    config, model = build_small_model(
        "segment-shapenetpart", network="point2point", second_curve=True, local_shape=True
    )
    example = {"points": rng.normal(size=(1, config.data.points, 3)).astype("f4")}
    actual = litert.load_runner(litert.convert_model(model, "probabilities", example))(example)
    np.testing.assert_allclose(actual, model(example["points"]), rtol=1e-4)


def test_int8_weights_preserve_the_score_of_the_part_preset(real_data, tmp_path):
    fields = {"data__root": real_data / "shapenetpart", "eval__int8": True}
    flags = ("--mode=eval", "--model=segment-shapenetpart")
    _, actual = run_training("segment", "shapenetpart", tmp_path / "run", *flags, **fields)
    expected = json.loads((PRESETS / "segment-shapenetpart/metrics.json").read_text())
    assert 0 < abs(actual["test"]["instance_miou"] / expected["test"]["instance_miou"] - 1) < 0.01
