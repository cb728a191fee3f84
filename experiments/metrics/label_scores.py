"""Classification and segmentation metrics. A confusion matrix is indexed `[true, predicted]`."""

from collections.abc import Sequence

import numpy as np

from experiments.metrics.evaluation import Table


def compute_confusion_matrix(
    labels: np.ndarray,
    predictions: np.ndarray,
    class_count: int,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Counts the pairs of true and predicted classes.

    Args:
        labels: `[N]`, the true class indices. Negative ones are ignored.
        predictions: `[N]`, the predicted class indices.
        class_count: the number of classes C.
        weights: integer `[N]`, the multiplicity of each pair. The default is 1.

    Returns:
        int64 `[C, C]`.
    """
    valid_mask = labels >= 0
    flat_indices = labels[valid_mask].astype(np.int64) * class_count + predictions[valid_mask]
    valid_weights = None if weights is None else weights[valid_mask]
    pair_counts = np.bincount(flat_indices, valid_weights, class_count**2)
    return pair_counts.reshape(class_count, class_count).astype(np.int64)


def _compute_iou_and_recall(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns both per class, with NaN for a class that is absent from the ground truth."""
    true_positives = np.diag(confusion)
    support = np.where(confusion.any(axis=1), confusion.sum(axis=1), np.nan)
    union = support + confusion.sum(axis=0) - true_positives
    return true_positives / union, true_positives / support


def summarize_confusion(confusion: np.ndarray) -> dict[str, float]:
    """Computes the overall metrics of a confusion matrix `[C, C]`.

    Returns:
        `accuracy`, and the means of IoU (`miou`) and recall (`class_accuracy`) over the classes
        in the ground truth.
    """
    iou, recall = _compute_iou_and_recall(confusion)
    return {
        "miou": float(np.nanmean(iou)),
        "accuracy": float(np.trace(confusion) / confusion.sum()),
        "class_accuracy": float(np.nanmean(recall)),
    }


def compute_class_scores(confusion: np.ndarray, class_names: Sequence[str]) -> Table:
    """Computes the per-class metrics of a confusion matrix `[C, C]`.

    Returns:
        For each class name, its frequency in the ground truth (`share`), and its `iou` and
        `recall`, which are None if that frequency is 0.
    """
    frequencies = confusion.sum(axis=1) / confusion.sum()
    class_scores = zip(class_names, *_compute_iou_and_recall(confusion), frequencies, strict=True)
    return {
        name: {
            "iou": iou if frequency else None,
            "recall": recall if frequency else None,
            "share": frequency,
        }
        for name, iou, recall, frequency in class_scores
    }


def compute_majority_confusion(confusion: np.ndarray) -> np.ndarray:
    """Returns the confusion matrix `[C, C]` of always predicting the most frequent true class."""
    support = confusion.sum(axis=1)
    return np.outer(support, np.arange(len(support)) == support.argmax())


def compute_part_iou(confusion: np.ndarray, part_mask: np.ndarray) -> float:
    """Computes one shape's mean IoU over the parts of its category.

    Args:
        confusion: `[C, C]`, of the shape's points.
        part_mask: bool `[C]`, the parts of the category.

    Returns:
        The mean, in which a part absent from both ground truth and prediction has IoU 1.
    """
    intersection = np.diag(confusion)[part_mask]
    union = (confusion.sum(axis=0) + confusion.sum(axis=1))[part_mask] - intersection
    return float(np.mean(np.where(union > 0, intersection / np.maximum(union, 1), 1)))
