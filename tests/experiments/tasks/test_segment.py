"""Trains segmentation on a user's files, and labels other files with the result."""

import csv
import os
import shutil

import laspy
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from datasets import reading, writing
from datasets.scenes import blocks
from experiments.inference.scene_files import SceneLabeller
from experiments.predict import predict
from ops.errors import InputError
from tests.support import make_room, run_python, run_training

TILE_SIZE = 256
SMALL_MODEL = {
    "model__neighbours__widths": "16,16",
    "model__neighbours__depths": "0,1",
    "data__points": TILE_SIZE,
}


def save_rooms(directory, seeds, transform=lambda room: room):
    directory.mkdir()
    for seed in seeds:
        room, header = transform(make_room(seed)), "X,Y,Z,Red,Green,Blue,Class"
        np.savetxt(directory / f"{seed}.csv", room, "%g", ",", header=header, comments="")
    return directory


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("segment")
    fields = {
        **SMALL_MODEL,
        "data__root": save_rooms(directory / "rooms", range(6)),
        "train__steps": 300,
        "eval__thinned": True,
    }
    return run_training("segment", "scenes", directory / "run", **fields)


@pytest.fixture(scope="module")
def workdir(training_run):
    return training_run[0]


@pytest.fixture(scope="module")
def labeller(workdir):
    return SceneLabeller(workdir)


def test_training_reports_metrics_by_class_and_by_dropout_rate(training_run):
    workdir, metrics = training_run
    assert metrics["test"]["miou"] > 0.9
    assert metrics["baselines"]["the commonest class"]["miou"] == pytest.approx(1 / 9)
    class_table, dropout_table = metrics["tables"].values()
    assert list(class_table) == ["4", "12", "14"]
    assert dropout_table["0.6"]["miou"] > 0.8
    image_tags = EventAccumulator(str(workdir)).Reload().PluginTagToContent("images")
    assert {"validation/scenes", "validation/confusion"} <= set(image_tags)


def test_labeller_is_invariant_to_point_order_translation_and_colour_scale(labeller, rng):
    room, order = make_room(9), rng.permutation(1500)
    ids, confidence = labeller(room[:, :6])
    assert np.mean(ids == room[:, 6]) > 0.9
    assert 1 / 3 <= confidence.min() <= confidence.max() <= 1
    np.testing.assert_array_equal(labeller(room[order, :6]).confidence, confidence[order])
    labels_with_nan = labeller(np.insert(room[:, :6], 7, np.nan, axis=0))
    assert labels_with_nan.ids[7] == -1
    np.testing.assert_array_equal(np.delete(labels_with_nan.confidence, 7), confidence)
    for colour_scale in (1 / 255, 256, 257):
        transformed = np.c_[room[:, :3] + (5e5, 5e6, 90), room[:, 3:6] * colour_scale]
        assert np.mean(labeller(transformed).ids == ids) > 0.995


def test_labeller_accepts_missing_features_a_single_point_and_millimetres(labeller, capsys):
    room = make_room(9)
    assert np.mean(labeller(room[:, :3]).ids == room[:, 6]) > 0.7
    assert "has no colour" in capsys.readouterr().err
    assert labeller(np.ones((1, 3))).ids[0] in (4, 12, 14)
    assert np.mean(labeller(room[:, :6] * np.repeat([1000, 1], 3)).ids == room[:, 6]) > 0.9
    assert "matches the model with --unit=0.001" in capsys.readouterr().err


def test_labeller_spools_a_large_scene_to_disk(labeller, monkeypatch, tmp_path):
    scene = np.concatenate([make_room(index) + np.eye(7)[0] * 4 * index for index in range(8)])
    monkeypatch.setattr(blocks, "BATCH_POINTS", 2500)
    monkeypatch.setattr(blocks, "BLOCK_VOXELS", 2000)
    os.utime(tmp_path, (0, 0))
    assert np.mean(labeller(scene[:, :6], scratch_directory=tmp_path).ids == scene[:, 6]) > 0.9
    assert tmp_path.stat().st_mtime > 0  # The directory was written to.
    assert not list(tmp_path.iterdir())


def test_predict_continues_after_an_invalid_file_and_resolves_name_collisions(workdir, tmp_path):
    for directory_name in "ab":
        save_rooms(tmp_path / directory_name, [7])
    writing.write(tmp_path / "a/site.laz", make_room(8)[:, :3] + (5e5, 5e6, 0))
    (tmp_path / "a/truncated.ply").write_text("ply")
    flags = (f"--model={workdir}", "--output=out", "--preview")
    process = run_python("-m", "experiments.predict", *flags, "a", "b/7.csv", cwd=tmp_path)
    assert process.returncode == 1
    assert "truncated.ply" in process.stderr and "3 of 4" in process.stdout
    outputs = {
        path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.glob("out/*/[!.]*")
    }
    assert outputs == {"a/7.csv", "a/7.png", "b/7.csv", "b/7.png", "a/site.laz", "a/site.png"}
    points = list(csv.DictReader((tmp_path / "out/b/7.csv").read_text().splitlines()))
    assert np.mean([point["Class"] == point["label"] for point in points]) > 0.9
    assert set(laspy.read(tmp_path / "out/a/site.laz")["label"]) == {4, 12, 14}
    with pytest.raises(InputError, match="would replace an input"):
        predict(workdir, tmp_path / "a", tmp_path / "b/../a")
    with pytest.raises(InputError, match="--animation does not apply"):
        predict(workdir, tmp_path / "a", tmp_path / "out", animation=True)
    assert "label" not in reading.read(tmp_path / "a/7.csv").attributes


def test_saved_model_matches_the_labeller(workdir, labeller, rng):
    serve = tf.saved_model.load(str(workdir / "saved_model")).serve
    points = rng.permutation(make_room(9))[:, :6].astype("f4")
    for point_count in (1, 100, TILE_SIZE):
        actual = serve(np.stack([points[:point_count], points[-point_count:]]))["probabilities"][0]
        expected = labeller.segmenter.predict_tile(points[:point_count])
        np.testing.assert_allclose(actual, expected, atol=2e-3)
    assert serve(np.resize(points[:, :3], (1, 4097, 3)))["probabilities"].shape == (1, 4097, 3)


def test_model_is_evaluated_on_remapped_ids_and_fine_tuned_on_new_classes(workdir, tmp_path):
    def remap_labels(room):
        return np.c_[room[:, :6], np.where(room[:, 6] == 14, 30, room[:, 6])]

    root = save_rooms(tmp_path / "rooms", range(20, 23), remap_labels)
    model_flag = f"--model={workdir}"
    eval_arguments = ("segment", "scenes", tmp_path / "scores", model_flag, "--mode=eval")
    with pytest.raises(InputError, match="no class for the label 30"):
        run_training(*eval_arguments, data__root=root)
    _, metrics = run_training(*eval_arguments, data__root=root, data__classes="4,12,30:14")
    assert metrics["test"]["miou"] > 0.9
    assert metrics["tables"]["By class"]["14"]["share"] == pytest.approx(1 / 3)
    fields = {"data__root": root, "data__classes": "4+12:room,30:ball", "train__steps": 150}
    tuned_workdir, metrics = run_training(
        "segment", "scenes", tmp_path / "tuned", model_flag, **fields
    )
    shutil.rmtree(root)
    assert metrics["test"]["miou"] > 0.85
    assert SceneLabeller(tuned_workdir).names == {4: "room", 30: "ball"}


def test_labeller_rejects_a_missing_or_rescaled_custom_feature(tmp_path):
    (tmp_path / "rooms").mkdir()
    for seed in range(3):
        np.save(tmp_path / f"rooms/{seed}.npy", make_room(seed)[:, [0, 1, 2, 3, 6]])
    fields = {
        **SMALL_MODEL,
        "data__root": tmp_path / "rooms",
        "data__columns": "x,y,z,heat,label",
        "data__drop_features": 0,
        "model__features": "heat",
        "train__steps": 2,
    }
    workdir, _ = run_training("segment", "scenes", tmp_path / "run", **fields)
    labeller = SceneLabeller(workdir)
    with pytest.raises(InputError, match=r"median heat of 1\.\d+e\+04, but"):
        labeller(make_room(9)[:, :4] * (1, 1, 1, 100))
    with pytest.raises(InputError, match="has no heat, which this model needs"):
        labeller(make_room(9)[:, :3])
