"""Trains the runs of a table or figure of either paper, and writes table.md and figure.png.

python -m experiments.reproduce point2point-table-4 --data=DIR --config.train.minutes=5

Overrides such as --config.train.steps=500 apply to every run, and set the training budget. Without
overrides each run uses its paper's settings. Rerun the command to resume. For HilbertNet's timings
use experiments.benchmark.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from experiments import console
from experiments.artifacts import ground_removal
from experiments.artifacts.workdir import Workdir
from experiments.cli import settings, training_flags
from experiments.reproduction.plans import PLANS, Run
from experiments.training import command, data_selection
from ops.errors import InputError

_LOCALITY_FIGURE = "hilbertnet-figure-3"  # Requires no training, so has no plan.
_REMEDY = "Use that value, or start the runs again in another --workdir."


def _make_slug(label: str) -> str:
    return "-".join(label.lower().replace(",", "").split())


def _require_same_data(config: ConfigDict, workdir: Workdir) -> None:
    """Checks a finished run's data, if it is present. Writing the report does not need it."""
    if Path(config.data.root).expanduser().exists():
        data_selection.select_training_data(config, workdir)


def _ensure_metrics(
    run: Run, data_directory: Path, fields: dict[str, Any], workdir: Workdir
) -> dict[str, Any]:
    """Returns the run's metrics. Trains in a subprocess unless `workdir` already has them."""
    config_path = f"configs/{run.config}.py"
    default_config = settings.load_config_file(config_path)
    fields = {"data.root": data_directory / Path(default_config.data.root).name, **fields}
    arguments = [f"--config={config_path}", f"--workdir={workdir.path}"]
    arguments += [f"--config.{name}={value}" for name, value in fields.items()]
    config = command.resolve_arguments(default_config.task, arguments)[0]
    if workdir.config_file.exists():
        workdir.require_same_fields(config, ("seed", "train.", "loss.", "eval."), _REMEDY)
    if workdir.metrics_file.exists():
        _require_same_data(config, workdir)
    else:
        training_command = [sys.executable, "-m", f"experiments.{default_config.task}", *arguments]
        if exit_status := subprocess.run(training_command, check=False).returncode:
            sys.exit(exit_status)
    workdir.require_same_fields(config, tuple(fields), _REMEDY)
    return json.loads(workdir.metrics_file.read_bytes())


def _describe_settings(
    seed_count: int, overrides: dict[str, Any], runs_by_ground_method: dict[str, list[str]]
) -> str:
    override_text = ", ".join(f"{name}={value}" for name, value in overrides.items())
    description = f"Test split; seeds: {seed_count}; overrides: {override_text or 'none'}."
    if len(runs_by_ground_method) > 1:
        groups = (f"{name} for {', '.join(runs)}" for name, runs in runs_by_ground_method.items())
        description += f" Not comparable, as the ground removal differs: {'; '.join(groups)}."
    return description


def main() -> None:
    """Trains the missing runs of the named plan, and writes its report."""
    values, valid_names = flags.FlagValues(), [*PLANS, _LOCALITY_FIGURE]
    flags.DEFINE_string(
        "data", "data", "The parent directory of the datasets, named as in each data.root.", values
    )
    flags.DEFINE_string("workdir", None, "The output directory. Default: runs/<name>.", values)
    flags.DEFINE_integer(
        "seeds",
        None,
        "Seeds per row. Default: 3 for Point2Point's ablations, else 1.",
        1,
        None,
        values,
    )
    flags.DEFINE_list("only", [], "Run only the rows whose names contain one of these.", values)
    overrides, arguments = training_flags.split_overrides(sys.argv[1:])
    names = console.parse_flags(values, arguments, f"{__doc__}\nNames: {', '.join(valid_names)}")
    if len(names) != 1 or names[0] not in valid_names:
        raise InputError(f"Pass exactly one of {', '.join(valid_names)}, got {names}.")
    from experiments.reproduction import reports

    output_directory = Path(values.workdir or Path("runs", names[0])).expanduser()
    if names[0] == _LOCALITY_FIGURE:
        return reports.write_locality_report(output_directory)
    plan = PLANS[names[0]]
    seed_count = values.seeds or plan.seed_count
    scores: dict[str, Any] = {}
    baseline_scores: dict[str, Any] = {}
    runs_by_ground_method: dict[str, list[str]] = {}
    for label, run in plan.runs.items():
        slug = _make_slug(label)
        if values.only and not any(_make_slug(pattern) in slug for pattern in values.only):
            continue
        scores[label] = []
        for seed in range(seed_count):
            print(f"\n{label}, seed {seed}", flush=True)
            fields = {**overrides, **run.fields, "seed": seed}
            workdir = Workdir(output_directory / f"{slug}-{seed}")
            metrics = _ensure_metrics(run, Path(values.data), fields, workdir)
            if method := ground_removal.get_method(workdir.read_config()):
                runs_by_ground_method.setdefault(method, []).append(workdir.path.name)
            scores[label].append(metrics["test"])
        for name, baseline_metrics in metrics["baselines"].items():
            baseline_scores[f"{name} ({run.config})"] = [baseline_metrics]
    if not scores:
        raise InputError(
            f"--only={','.join(values.only)} matches none of the rows "
            f"{', '.join(map(_make_slug, plan.runs))}."
        )
    description = _describe_settings(seed_count, overrides, runs_by_ground_method)
    reports.write_score_report(output_directory, plan, scores | baseline_scores, description)


if __name__ == "__main__":
    with console.report_user_errors():
        main()
