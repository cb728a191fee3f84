"""Runs the manual's examples, and checks its commands, links and generated pages."""

import re
import shlex

import numpy as np
import pytest
from scipy import spatial

from datasets import reading, writing
from docs import generate_configuration
from experiments.cli import settings
from experiments.training import command
from tests.support import ROOT, make_room, read_doc_examples, save_scan, simulate_street_scan

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
BASE_CONFIG_SOURCE = (ROOT / "configs/base.py").read_text()


def run_examples(page):
    """Executes each Python block of a page, and returns each block's global variables.

    The blocks of README.md and docs/deployment.md need a command's output, and run in its tests.
    """
    namespaces = []
    for code in read_doc_examples(page):
        exec(code, namespace := {})
        namespaces.append(namespace)
    return namespaces


def test_library_examples_give_the_documented_shapes(capsys):
    numpy_ops, losses, keras_models, _ = run_examples("docs/library.md")
    assert numpy_ops["samples"].shape == (512, 3)
    assert max(losses["result"].error) <= 5e-4
    assert keras_models["reconstruction"].shape == keras_models["clouds"].shape
    assert capsys.readouterr().out.endswith("(8, 256, 5)\n(2, 500, 16)\n(2, 500, 64)\n")


def test_predict_examples_label_a_file_and_an_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    writing.write("room.laz", points := make_room(0)[:, :3])
    file_example, array_example = run_examples("docs/predict.md")
    assert not file_example["failures"]
    assert len(reading.read("labelled/room.laz").points) == len(points)
    assert (tmp_path / "labelled/room.png").is_file()
    assert array_example["ids"].shape == array_example["confidence"].shape == (20_000,)


def test_occupancy_example_predicts_valid_scans_and_skips_others(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for index in (1, 2, 3):
        save_scan(tmp_path / f"scans/{index}.bin", simulate_street_scan(index))
    (tmp_path / "scans/0.bin").touch()
    (example,) = run_examples("docs/occupancy.md")

    line_starts = [line.split(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert line_starts == ["Skipped 0.bin", "1.bin", "2.bin", "3.bin"]
    assert example["points"].shape == (2048, 2) and example["grid"].shape == (120, 120)
    last_distance, next_distance = (
        np.median(spatial.KDTree(scan[scan[:, 2] > -1.5, :2]).query(example["points"])[0])
        for scan in map(simulate_street_scan, (3, 4))
    )
    assert next_distance < last_distance / 4


def test_custom_config_example_loads(tmp_path):
    (tmp_path / "custom.py").write_text(*read_doc_examples("docs/training.md"))
    assert settings.load_config_file(str(tmp_path / "custom.py")).model.second_curve


def test_training_commands_name_existing_configs_fields_and_presets():
    text = "\n".join(path.read_text() for path in (*PAGES, *ROOT.glob("configs/*.py")))
    pattern = r"python -m experiments\.(reconstruct|occupancy|segment|classify) (.*)"
    commands = re.findall(pattern, text)
    assert len(commands) > 25
    for task, arguments in commands:
        assert command.resolve_arguments(task, shlex.split(arguments))[0].task == task


def test_links_resolve_to_files_and_headings():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, page.name


def test_cited_source_paths_exist():
    packages = "ops|point2point|hilbertnet|datasets|configs|experiments|tests|docs"
    pattern = rf"`((?:{packages})/[\w/.*-]*)`|`([\w/*]+\.py)`"
    text = "\n".join(page.read_text() for page in PAGES)
    paths = {path or name for path, name in re.findall(pattern, text)}
    paths -= {"configs/NAME.py", "__init__.py", "ops/**/__pycache__"}
    assert len(paths) > 50
    # A file name without a directory is a config.
    assert {
        path for path in paths if not [*ROOT.glob(path), *ROOT.glob(f"configs/{path}")]
    } == set()


def test_names_in_the_paper_map_are_defined_in_the_cited_files():
    pattern = r"((?:`\w+`(?:, )?)+) in `([\w/]+\.py)`"
    citations = re.findall(pattern, (ROOT / "docs/papers.md").read_text())
    assert len(citations) > 10
    for names, path in citations:
        defined_names = re.findall(r"(?m)^(?:class|def) (\w+)", (ROOT / path).read_text())
        assert set(re.findall(r"\w+", names)) <= set(defined_names), path


def test_configuration_page_is_up_to_date():
    expected = generate_configuration.render_page(BASE_CONFIG_SOURCE)
    actual = generate_configuration.PAGE_PATH.read_text()
    assert actual == expected, "Run: python -m docs.generate_configuration"


def test_configuration_page_rejects_a_field_without_a_comment():
    source = re.sub(r"(config\.eval\.cell = 0\.5) .*", r"\1", BASE_CONFIG_SOURCE)
    with pytest.raises(ValueError, match=r"no comment for eval\.cell"):
        generate_configuration.render_page(source)
