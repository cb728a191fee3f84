"""Writes the results of a reproduction as a Markdown table and a figure."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from datasets.writing import write_atomically
from experiments.reproduction.plans import Plan
from ops import locality

type Scores = Mapping[str, Sequence[Mapping[str, float]]]  # Row label -> the metrics of each seed.


def _write_report(
    output_directory: Path, caption: str, table: Sequence[Sequence[str]], figure: Figure
) -> None:
    header, *body = (f"| {' | '.join(cells)} |" for cells in table)
    text = "\n".join([caption, "", header, "|---" + "|--:" * (len(table[0]) - 1) + "|", *body, ""])
    output_directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(output_directory / "table.md") as temporary_path:
        temporary_path.write_text(text, "utf-8")
    with write_atomically(output_directory / "figure.png") as temporary_path:
        figure.savefig(temporary_path, dpi=110)
    print(f"\n{text}\nWrote table.md and figure.png to {output_directory}")


def _format_mean_and_std(values: Sequence[float]) -> str:
    std_text = f" ± {np.std(values, ddof=1):.4f}" if len(values) > 1 else ""
    return f"{np.mean(values):.4f}{std_text}"


def write_score_report(
    output_directory: Path, plan: Plan, scores: Scores, description: str
) -> None:
    """Writes each metric's mean and standard deviation over seeds, and a bar chart of them.

    Args:
        output_directory: receives `table.md` and `figure.png`.
        plan: supplies the title, the metric names and the paper's scores.
        scores: the metrics of each seed, by row label. Labels not in `plan` are baselines.
        description: the settings of the runs, appended to the caption.
    """
    table = [["", *plan.metrics, "paper"]]
    for label, seed_metrics in scores.items():
        cells = (
            _format_mean_and_std([metrics[name] for metrics in seed_metrics])
            for name in plan.metrics
        )
        table.append([label, *cells, plan.runs[label].paper_score if label in plan.runs else ""])
    figure = Figure((4 + 3 * len(plan.metrics), 1.2 + 0.35 * len(scores)), layout="constrained")
    figure.suptitle(plan.title)
    panels = figure.subplots(1, len(plan.metrics), sharey=True, squeeze=False)[0]
    for panel, name in zip(panels, plan.metrics, strict=True):
        for label, seed_metrics in reversed(list(scores.items())):
            values = [metrics[name] for metrics in seed_metrics]
            panel.barh(label, np.mean(values), color="C0" if label in plan.runs else "0.7")
            panel.plot(values, [label] * len(values), "k.")
        panel.set_xlabel(name)
    _write_report(output_directory, f"{plan.title}. {description}", table, figure)


def write_locality_report(output_directory: Path) -> None:
    """Writes HilbertNet's Figure 3, extended with the Z-order and the space-to-linear ratio.

    Args:
        output_directory: receives `table.md` and `figure.png`.
    """
    orders = range(2, 7)
    metric_names = ("jump segments, 3D", "still segments, 3D", "space-to-linear ratio")
    table = [["", *metric_names]]
    figure = Figure((11, 3.2), layout="constrained")
    panels = figure.subplots(1, len(metric_names))
    for curve in locality.CURVES:
        metrics_by_order = [
            (
                *locality.segments(locality.walk(curve, order, 3)),
                locality.space_to_linear_ratio(locality.walk(curve, order, 2)),
            )
            for order in orders
        ]
        table += [
            [f"{curve}, N = {2**order}", *(f"{value:.4g}" for value in metrics)]
            for order, metrics in zip(orders, metrics_by_order, strict=True)
        ]
        columns = np.transpose(metrics_by_order)
        for panel, name, column in zip(panels, metric_names, columns, strict=True):
            panel.plot([str(2**order) for order in orders], column, "o-", label=curve)
            panel.set(title=name, xlabel="grid size N")
    panels[-1].set_yscale("log")
    panels[0].legend()
    caption = "HilbertNet, Figure 3: the locality of three curves."
    _write_report(output_directory, caption, table, figure)
