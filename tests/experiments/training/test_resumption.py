"""What a repeated command does to a finished or an unfinished run."""

import json
import shutil

import keras
import numpy as np
import pytest

from experiments.artifacts.workdir import Workdir
from experiments.cli import settings
from experiments.cli.task_table import TASKS
from experiments.export import saved_model
from experiments.training import command, optimizers
from ops.errors import InputError
from point2point import layers
from tests.experiments.training.tiny_task import TINY_TASK_ENTRY, TinyTask, read_checkpoint
from tests.support import ROOT, run_training

FIELDS = {"data__generated": 6, "data__points": 16, "train__steps": 2}


def train_run(directory, *flags, **fields):
    return run_training("reconstruct", "demo", directory, *flags, **FIELDS | fields)[1]


def read_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TASKS, "reconstruct", TINY_TASK_ENTRY)
        # Tracing a SavedModel is slow, and is tested elsewhere.
        patch.setattr(
            saved_model, "export_saved_model", lambda _, __, path: path.mkdir(exist_ok=True)
        )
        directory = tmp_path_factory.mktemp("finished") / "run"
        train_run(directory)
        yield directory


@pytest.fixture
def workdir(finished_run, request):
    return shutil.copytree(finished_run, finished_run.with_name(request.node.name))


def test_finished_run_changes_no_file(workdir, capsys):
    files = read_files(workdir)
    assert train_run(workdir, train__log_every=7)["steps"] == 2
    assert "already finished at step 2" in capsys.readouterr().out
    for fields, message in [
        ({"train__learning_rate": 0.5}, r"finished at step 2.*learning_rate=0.5.*--restart"),
        ({"train__steps": 1}, r"steps=1 \(it used 2\)"),
        ({"eval__test_examples": 1}, "--mode=eval"),
        ({"seed": 1}, "seed=0, not 1"),
    ]:
        with pytest.raises(InputError, match=message):
            train_run(workdir, **fields)
    assert read_files(workdir) == files


def test_finished_run_without_checkpoints_is_not_overwritten(workdir):
    shutil.rmtree(workdir / "checkpoints")
    files = read_files(workdir)
    train_run(workdir)
    with pytest.raises(InputError, match="no checkpoint to resume from"):
        train_run(workdir, train__steps=4)
    assert read_files(workdir) == files


def test_finished_run_exports_a_corrupt_model_again(workdir):
    (workdir / "model.keras").write_bytes(b"PK")
    train_run(workdir)
    assert keras.saving.load_model(workdir / "model.keras").weights


def test_longer_run_records_its_settings_once_a_checkpoint_has_used_them(workdir):
    with pytest.raises(FloatingPointError):
        train_run(workdir, train__steps=9, train__learning_rate=1e38)
    assert Workdir(workdir).read_config().train.learning_rate == 4e-3
    assert train_run(workdir, train__steps=3, train__learning_rate=0.01)["steps"] == 3
    history = json.loads((workdir / "history.json").read_text())
    assert history["train.learning_rate"] == [
        {"step": 0, "value": 4e-3},
        {"step": 2, "value": 0.01},
    ]
    assert history["train.steps"] == [{"step": 0, "value": 2}, {"step": 2, "value": 3}]
    assert history["seed"] == [{"step": 0, "value": 0}]
    assert Workdir(workdir).read_config().train.learning_rate == 0.01


@pytest.mark.parametrize(
    ("filters", "activation", "message"),
    [(9, None, r"had the shape \(3, 3, 8\), and now has \(3, 3, 9\)"), (8, "sigmoid", "outputs")],
)
def test_resuming_refuses_an_edited_block(workdir, monkeypatch, filters, activation, message):
    def build_model(self):
        blocks = [layers.ConvolutionUnit(filters, 3), keras.layers.Dense(3, activation)]
        network = keras.Sequential([keras.Input((None, 3)), *blocks])
        model = keras.Sequential([keras.Input((None, 3)), network])
        model.network = network
        return model

    monkeypatch.setattr(TinyTask, "build_model", build_model)
    with pytest.raises(InputError, match=rf"another network.*{message}.*--restart"):
        train_run(workdir, train__steps=4)


def test_restart_archives_the_run_and_leaves_other_files(workdir, finished_run):
    files = read_files(workdir)
    user_paths = [workdir / "figure.png", workdir / "checkpoints/notes.txt"]
    for path in user_paths:
        path.write_text("user")
    assert train_run(workdir, "--restart", seed=1)["steps"] == 2
    assert read_files(workdir / "previous-1") == files
    assert [path.read_text() for path in user_paths] == ["user", "user"]
    assert Workdir(workdir).read_history()["seed"] == [{"step": 0, "value": 1}]
    assert not np.allclose(read_checkpoint(workdir, 2), read_checkpoint(finished_run, 2))


@pytest.mark.parametrize("name", ["model.keras", "data.json", "metrics.json"])
def test_new_run_refuses_to_replace_a_foreign_file(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=f"{name} would be replaced"):
        train_run(tmp_path, "--restart")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--workdir={}"], "all"),
        (["--workdir={}", "--config=configs/classes.py"], "all"),
        (["--workdir={}", "--restart"], "matrices"),
        (["--model={}"], "matrices"),
    ],
)
def test_decay_scope_of_release_0_4_holds_only_on_resuming(flags, expected):
    flags = [flag.format(ROOT / "tests/release_0_4_0/workdir") for flag in flags]
    assert command.resolve_arguments("classify", flags)[0].train.decay_scope == expected


@pytest.mark.parametrize(("scope", "expected"), [("matrices", [0.5, 1, 1]), ("all", [0.5] * 3)])
def test_weight_decay_applies_to_its_scope(scope, expected):
    config = settings.load_config_file("configs/demo.py")
    config.train.update(decay_scope=scope, weight_decay=1.0, learning_rate=0.5)
    network = keras.layers.Layer()
    for name, shape in {"kernel": (2, 2), "scale": (2,), "bias": (2, 2)}.items():
        network.add_weight(shape, "ones", name=name)
    optimizer = optimizers.make_optimizer(TinyTask(config), network)
    optimizer.apply([keras.ops.zeros_like(weight) for weight in network.weights])
    assert [weight.numpy().mean() for weight in network.weights] == expected
