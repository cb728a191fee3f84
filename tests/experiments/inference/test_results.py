"""Runs `predict` with a stand-in for the network, which copies each input to its outputs."""

import errno
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from experiments import deploy, predict
from experiments.inference import results, scene_files
from ops.errors import InputError
from tests.support import ROOT


class PanicException(BaseException):
    """As PyO3 defines it."""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The working directory has `site/room.bin`. `site.errors` makes inputs fail by stem."""
    state = types.SimpleNamespace(errors={}, processed=[])

    def copy_file(job):
        state.processed.append(job.input_path.name)
        job.make_sidecar_path(".png").write_text("preview")
        if error := state.errors.get(job.input_path.stem):
            raise error
        job.output_path.write_text(f"result of {job.input_path.read_text()}")

    def copy_files(model, batch, options):
        return batch.run_jobs(batch.plan_jobs(lambda _: ".ply", [".png"]), copy_file)

    monkeypatch.setattr(scene_files, "label_scene_files", copy_files)
    monkeypatch.chdir(tmp_path)
    write_inputs("room")
    return state


def write_inputs(*stems):
    Path("site").mkdir(exist_ok=True)
    for stem in stems:
        Path(f"site/{stem}.bin").write_text(stem)


def run_predict(files="site", output="out", **options):
    return predict.predict("segment-s3dis", files, output, **options)


def list_names(directory):
    return sorted({path.name for path in Path(directory).iterdir()} - {results.RECORD_NAME})


@pytest.mark.parametrize("name", ["room.ply", "room.png"])
def test_predict_stops_before_replacing_a_users_file(site, name):
    write_inputs("a")
    Path("site", name).write_text("mine")
    files = ["site/a.bin", "site/room.bin"]
    with pytest.raises(InputError, match=f"site/{name} exists.*--overwrite"):
        run_predict(files, "site")
    assert not site.processed and Path("site", name).read_text() == "mine"
    assert not run_predict(files, "site", overwrite=True)
    assert Path("site", name).read_text() != "mine"


def test_predict_replaces_only_unchanged_results(site):
    run_predict()
    shutil.copytree("out", "copy", copy_function=shutil.copy)  # Changes the modification times.
    Path("site/room.bin").write_text("hall")
    assert not run_predict(output="copy")
    assert Path("copy/room.ply").read_text() == "result of hall"
    Path("out/room.ply").write_text("RESULT OF ROOM")
    os.utime("out/room.ply", (7, 7))
    with pytest.raises(InputError, match=r"room\.ply exists and has changed"):
        run_predict()


def test_predict_never_replaces_an_input(site):
    Path("site/hall.ply").write_text("hall")
    Path("link").symlink_to("site")
    with pytest.raises(InputError, match="would replace an input"):
        run_predict(output="link", overwrite=True)


@pytest.mark.parametrize("output", ["site", "site/out"])
def test_predict_takes_no_result_as_an_input(site, output):
    run_predict(output=output)
    run_predict(output=output)
    run_predict(sorted(Path("site").glob("[!.]*")), output)
    run_predict(output="elsewhere")
    assert site.processed == ["room.bin"] * 4


def test_predict_passes_a_directory_of_results_to_a_second_model(site):
    run_predict()
    run_predict("out", "second")
    assert Path("second/room.ply").read_text() == "result of result of room"


def test_predict_keeps_a_file_that_appears_during_the_run(tmp_path):
    store = results.ResultStore()
    with pytest.raises(InputError, match="--overwrite"), store.stage_files(tmp_path) as directory:
        (directory / "a.ply").write_text("result")
        (tmp_path / "a.ply").write_text("mine")
    assert (tmp_path / "a.ply").read_text() == "mine"


def test_record_is_shared_by_overlapping_runs_and_stays_short(tmp_path):
    for _ in range(5):
        with results.ResultStore().stage_files(tmp_path) as outer_directory:
            (outer_directory / "a.ply").write_text("outer")
            with results.ResultStore().stage_files(tmp_path) as inner_directory:
                (inner_directory / "a.ply").write_text("inner run")
                (inner_directory / "b.ply").write_text("inner run")
    assert all(results.ResultStore().is_result(tmp_path / name) for name in ("a.ply", "b.ply"))
    assert (tmp_path / results.RECORD_NAME).read_text().count(".ply") <= 7  # Of 15 writes.


def test_record_survives_a_kill_between_two_renames(site):
    run_predict()
    code = """if True:
        import os, pathlib
        from experiments.inference import results
        rename = os.replace
        os.replace = lambda *paths: (rename(*paths), os._exit(9))
        with results.ResultStore().stage_files(pathlib.Path("out")) as directory:
            (directory / "room.ply").write_text("new")
            (directory / "room.png").write_text("new")
    """
    subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": str(ROOT)}, check=False)
    assert [path.read_text() for path in sorted(Path("out").glob("room.*"))] == ["new", "preview"]
    with Path("out", results.RECORD_NAME).open("a") as file:
        file.write('["truncated')
    assert not run_predict() and not run_predict()
    assert list_names("out") == ["room.ply", "room.png"]


def test_predict_reports_any_failure_by_name_and_continues(site, capsys):
    site.errors = {
        "a": PanicException("index out of bounds"),
        "b": FloatingPointError(),
        "c": MemoryError(),
        "d": PermissionError(errno.EACCES, "Permission denied"),
        "e": OSError(errno.ENOSPC, "No space left on device"),
    }
    write_inputs(*"abcdef")
    Path("out/f.ply").mkdir(parents=True)
    Path("site/g.bin").symlink_to("absent")
    causes = ["bounds", "not finite", "out of memory", "denied", "is full", "directory", "No such"]
    failures, stderr = run_predict(), capsys.readouterr().err
    for (path, message), stem, cause in zip(failures.items(), "abcdefg", causes, strict=True):
        assert path.stem == stem and str(path) in message and cause in message and message in stderr
    assert list_names("out") == ["f.ply", "room.ply", "room.png"]


def test_predict_stops_on_an_interrupt_or_a_disk_that_stays_full(site, capsys):
    write_inputs(*"abcd")
    site.errors = {"b": KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        run_predict()
    assert list_names("out") == ["a.ply", "a.png"]
    site.errors = dict.fromkeys("abcd", OSError(errno.ENOSPC, "No space left on device"))
    assert len(run_predict()) == 5 and site.processed[2:] == ["a.bin", "b.bin", "c.bin"]
    assert "2 of 5 files left, because the disk is full" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "flags", "is_replaced"),
    [(b"my notes", [], False), (b"my notes", ["--overwrite"], True), (b"\x1c\0\0\0TFL3", [], True)],
)
def test_deploy_replaces_only_a_litert_model(site, monkeypatch, content, flags, is_replaced):
    Path("a.tflite").write_bytes(content)
    monkeypatch.setattr(
        "experiments.export.litert.deploy_model", lambda *_: site.processed.append(1)
    )
    arguments = ["", "--model=occupancy-kitti", "--output=a.tflite", *flags, "site"]
    monkeypatch.setattr(sys, "argv", arguments)
    if is_replaced:
        deploy.main()
    else:
        with pytest.raises(InputError, match=r"a\.tflite exists and is not a LiteRT model"):
            deploy.main()
    assert bool(site.processed) == is_replaced
