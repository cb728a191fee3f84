import json

import pytest

from experiments.cli import settings
from experiments.reproduction import reports
from experiments.reproduction.plans import PLANS
from experiments.training import command
from tests.support import run_python


@pytest.mark.parametrize("name", PLANS)
def test_plan_runs_have_valid_and_distinct_configs(name):
    configs = set()
    for run in PLANS[name].runs.values():
        config_path = f"configs/{run.config}.py"
        flags = [f"--config={config_path}"]
        flags += [f"--config.{field}={value}" for field, value in run.fields.items()]
        task = settings.load_config_file(config_path).task
        configs.add(command.resolve_arguments(task, flags)[0].to_json())
    assert len(configs) == len(PLANS[name].runs)


def test_write_score_report_gives_the_standard_deviation_over_seeds(tmp_path):
    seed_metrics = [{"chamfer_larger": value, "emd": 1.0} for value in (1.0, 2.0, 3.0)]
    reports.write_score_report(tmp_path, PLANS["point2point-ablation"], {"CA": seed_metrics}, "")
    expected_row = "| CA | 2.0000 ± 1.0000 | 1.0000 ± 0.0000 | 4.18% worse |"
    assert expected_row in (tmp_path / "table.md").read_text("utf-8")
    assert (tmp_path / "figure.png").exists()


def test_reproduce_trains_once_and_rejects_another_step_count(tmp_path):
    fields = {
        "data.name": "generated",
        "data.generated": 4,
        "data.points": 32,
        "data.cache": "cache",
        "train.xla": False,
    }
    arguments = ["-m", "experiments.reproduce", "point2point-table-2", "--only=shapenet-foldingnet"]
    arguments += [f"--config.{name}={value}" for name, value in fields.items()]
    initial_run, repeated_run, longer_run = (
        run_python(*arguments, f"--config.train.steps={step_count}", cwd=tmp_path)
        for step_count in (60, 60, 61)
    )
    assert (initial_run.returncode, repeated_run.returncode) == (0, 0), initial_run.stderr[-2000:]
    (metrics_path,) = tmp_path.glob("runs/point2point-table-2/*/metrics.json")
    score = json.loads(metrics_path.read_text())["test"]["chamfer_larger"]
    assert score < 0.6 and f"| ShapeNet, FoldingNet | {score:.4f} |" in repeated_run.stdout
    assert "Workdir" in initial_run.stdout and "Workdir" not in repeated_run.stdout
    assert "train.steps=60, not 61" in longer_run.stderr
