"""The result of evaluating a model on one split."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

Table = Mapping[str, Mapping[str, float | None]]  # Row name -> column name -> value, or None.


@dataclasses.dataclass
class Evaluation:
    """The metrics and visualisations of one split.

    Attributes:
        metrics: the model's scores, by metric name.
        baselines: the same metrics for each non-learned baseline.
        images: uint8 `[H, W, 3]`, by name.
        clouds: points `[N, 3]` and uint8 colours `[N, 3]`, by name.
        tables: breakdowns of the metrics, by title.
    """

    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]
    images: dict[str, np.ndarray]
    clouds: dict[str, tuple[np.ndarray, np.ndarray]]
    tables: dict[str, Table] = dataclasses.field(default_factory=dict)


def compute_mean_metrics(example_metrics: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Averages each metric over the examples that have it."""
    names = dict.fromkeys(name for metrics in example_metrics for name in metrics)
    return {
        name: float(np.mean([metrics[name] for metrics in example_metrics if name in metrics]))
        for name in names
    }
