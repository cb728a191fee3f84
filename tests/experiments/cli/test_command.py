import sys

import pytest

from datasets.writing import write_atomically
from experiments.artifacts.workdir import Workdir
from experiments.cli import settings
from experiments.training import command
from ops.errors import InputError
from tests.support import run_python

DEMO_FLAG = "--config=configs/demo.py"


def resolve_reconstruct(*arguments):
    return command.resolve_arguments("reconstruct", list(arguments))


def test_shapenet_config_matches_the_paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The packaged file is found outside the checkout.
    config, workdir, _, _ = resolve_reconstruct("--config=configs/shapenet.py")
    train = config.train
    assert config.model.size == "L"
    assert (train.learning_rate, train.batch_size, train.epochs) == (1e-3, 1, 450)
    assert (config.loss.iterations, config.loss.epsilon, config.model.code_size) == (175, 1e-3, 512)
    assert workdir.path.as_posix() == "runs/shapenet"


def test_overrides_are_parsed_as_the_field_type():
    config = resolve_reconstruct(
        DEMO_FLAG, "--config.data.root", "2024", "--config.model.bfa=False", "--config.loss.reach=1"
    )[0]
    assert (config.data.root, config.model.bfa, config.loss.reach) == ("2024", False, 1.0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Pass --config"),
        ([DEMO_FLAG, "--workdri=x"], "Did you mean --workdir"),
        ([DEMO_FLAG, "--mode=test"], r"train\|eval"),
        ([DEMO_FLAG, "--config.train.step=5"], "Did you mean config.train.steps"),
        ([DEMO_FLAG, "--config.train.steps=many"], "type int"),
        ([DEMO_FLAG, "--config.train.batch_size=0"], "positive"),
        ([DEMO_FLAG, "--config.loss.reach=nan"], "finite and non-negative, got nan"),
        ([DEMO_FLAG, "--config.eval.int8"], "not for reconstruct"),
        (["--config=configs/nothing.py"], "configs/demo.py"),
        ([DEMO_FLAG, "--mode=eval", "--restart"], "cannot be used with --mode=eval"),
        ([DEMO_FLAG, "--model=nothing"], "must be a workdir"),
        (["--mode=eval", "--workdir=nothing"], "has no config.json"),
    ],
)
def test_resolve_arguments_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        resolve_reconstruct(*arguments)


def test_resolve_arguments_reports_missing_litert(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(InputError, match="pip install ai-edge-litert"):
        command.resolve_arguments("segment", ["--config=configs/scenes.py", "--config.eval.int8"])


def test_config_file_with_an_unknown_field_gets_a_suggestion(tmp_path):
    code = "from configs import demo\ndef get_config():\n"
    code += " c = demo.get_config(); c.model.sise = 'M'; return c"
    (tmp_path / "custom.py").write_text(code)
    with pytest.raises(InputError, match=r"Did you mean config\.model\.size"):
        resolve_reconstruct(f"--config={tmp_path / 'custom.py'}")


def test_command_reports_missing_data_in_one_line_and_writes_nothing(tmp_path):
    result = run_python(
        "-m", "experiments.reconstruct", "--config=configs/shapenet.py", cwd=tmp_path
    )
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (1, "", [])
    (line,) = result.stderr.splitlines()
    assert "shapenet.org" in line and "configs/demo.py" in line


@pytest.mark.parametrize(
    ("task", "config"),
    [
        ("reconstruct", "kimo"),
        ("occupancy", "kitti"),
        ("segment", "s3dis"),
        ("classify", "classes"),
    ],
)
def test_command_reports_missing_data_before_importing_tensorflow(tmp_path, task, config):
    (tmp_path / "notes.md").touch()
    code = "import atexit, sys\n"
    code += "atexit.register(lambda: print({'tensorflow', 'trimesh'} & set(sys.modules)))\n"
    code += f"from experiments.training import command; command.run_task({task!r}, '')"
    result = run_python(
        "-c", code, f"--config=configs/{config}.py", f"--config.data.root={tmp_path}"
    )
    assert result.returncode == 1 and result.stderr.startswith("Error: No "), result.stderr[-2000:]
    assert result.stdout.splitlines()[-1] == "set()"


def test_workdir_rejects_a_concurrent_run(tmp_path):
    with (
        Workdir(tmp_path).lock_for_training(),
        pytest.raises(InputError, match="Another run"),
        Workdir(tmp_path).lock_for_training(),
    ):
        pass


def test_tuple_override_has_the_item_type_of_the_default():
    config = settings.load_config_file("configs/scenes.py")
    settings.override_field(config, "model.neighbours.widths", "(8, 16)")
    settings.override_field(config, "data.ignore", "0,1")
    assert (config.model.neighbours.widths, config.data.ignore) == ((8, 16), ("0", "1"))
    with pytest.raises(InputError, match="widths must be numbers"):
        settings.override_field(config, "model.neighbours.widths", "8,wide")


def test_write_atomically_keeps_the_old_file_on_failure(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), write_atomically(tmp_path / "a") as temporary_path:
        temporary_path.write_text("ne")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
