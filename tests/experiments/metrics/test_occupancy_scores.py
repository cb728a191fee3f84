import numpy as np
import pytest

from experiments.metrics import occupancy_scores


def test_compute_scores_matches_hand_computed_values():
    true_points = np.array([[1.2, 0.2], [15.2, 0.2], [99, 0]])
    predicted_points = np.array([[1.2, 0.2], [15.2, 1.2], [0, 50]])
    actual = occupancy_scores.compute_scores(predicted_points, true_points, 30, 8, 0.5)
    expected = {"chamfer": 1, "emd": 0.5, "iou": 1 / 3, "precision": 0.5, "recall": 0.5}
    assert actual == pytest.approx({**expected, "chamfer 0-10 m": 0, "chamfer 10-20 m": 2})
