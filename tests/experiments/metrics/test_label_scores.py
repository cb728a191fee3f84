import numpy as np
import pytest

from experiments.metrics import label_scores


def test_label_scores_match_hand_computed_values():
    labels, predictions = np.array([0, 0, 1, 1, -1]), np.array([0, 1, 1, 1, 0])
    confusion = label_scores.compute_confusion_matrix(labels, predictions, 3)
    assert confusion.tolist() == [[1, 1, 0], [0, 2, 0], [0, 0, 0]]
    assert label_scores.summarize_confusion(confusion)["miou"] == pytest.approx(7 / 12)
    assert label_scores.compute_class_scores(confusion, "abc")["c"]["iou"] is None
    part_iou = label_scores.compute_part_iou(confusion, np.ones(3, bool))
    assert part_iou == pytest.approx((1 / 2 + 2 / 3 + 1) / 3)
