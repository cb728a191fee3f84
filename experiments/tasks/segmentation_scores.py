"""Evaluates segmentation on every original point of prepared scenes or objects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from datasets.transforms import augmentation
from datasets.transforms.subsets import Record
from experiments.cli import settings
from experiments.inference.segmentation import TiledSegmenter
from experiments.metrics import label_scores
from experiments.metrics.evaluation import Evaluation, Table
from experiments.tasks.labels import MAJORITY_BASELINE
from experiments.visualization import cloud_images, label_images
from ops import sampling
from ops.errors import InputError

_PREVIEW_COUNT = 3
_DROPOUT_RATES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)  # The paper's beta.
_DROPOUT_TABLE_TITLE = "By beta, the share of the points removed"  # A key of metrics.json.


class _RecordResult(NamedTuple):
    confusion: np.ndarray
    category: str = ""
    preview: Sequence[np.ndarray] = ()  # Y-up points, labels and predictions, or empty.


class SegmentationEvaluator:
    """Scores a segmenter on the records of a split.

    Args:
        config: a segmentation config.
        segmenter: the model to score.
        map_ids_to_classes: converts a record's label ids `[N]` to the model's class indices `[N]`.
    """

    def __init__(
        self,
        config: ConfigDict,
        segmenter: TiledSegmenter,
        map_ids_to_classes: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.config = config
        self.segmenter = segmenter
        self.map_ids_to_classes = map_ids_to_classes
        self.class_names = [entry.name for entry in segmenter.classes]

    def _score_records(
        self, records: Sequence[Record], vote_count: int, dropout_rate: float
    ) -> list[_RecordResult]:
        preview_indices = set(sampling.make_even_indices(len(records), _PREVIEW_COUNT))
        up_axis = settings.get_network_up_axis(self.config)
        results = []
        for record_index, record in enumerate(records):
            points, label_ids, point_weights = augmentation.apply_point_dropout(
                record, dropout_rate, np.random.default_rng(record_index)
            )
            labels = self.map_ids_to_classes(label_ids)
            category = ""
            if self.config.model.objects:
                category = self.segmenter.categories[labels.max()]
                probabilities, probability_indices = self.segmenter.segment_object(
                    points, points[:, :3], vote_count, category
                )
            else:
                probabilities, probability_indices = self.segmenter.segment_scene(
                    points, vote_count
                )
            predictions = probabilities.argmax(axis=1)[probability_indices]
            confusion = label_scores.compute_confusion_matrix(
                labels, predictions, len(self.class_names), point_weights
            )
            result = _RecordResult(confusion, category)
            if record_index in preview_indices:
                y_up_points = cloud_images.convert_to_y_up(points[:, :3], up_axis)
                result = result._replace(preview=(y_up_points, labels, predictions))
            results.append(result)
        if not any(result.confusion.any() for result in results):
            raise InputError(
                f"A split of {self.config.data.root} has no point of the classes "
                f"{', '.join(self.config.classes)}. Check config.data.classes."
            )
        return results

    def _compute_metrics(self, results: Sequence[_RecordResult]) -> tuple[dict[str, float], Table]:
        """Returns the metrics, and the table by category, which is empty without object parts."""
        total_confusion = np.sum([result.confusion for result in results], axis=0)
        metrics = label_scores.summarize_confusion(total_confusion)
        ious_by_category: dict[str, list[float]] = {}
        for confusion, category, _ in results:
            if category:
                part_mask = self.segmenter.categories == category
                shape_iou = label_scores.compute_part_iou(confusion, part_mask)
                ious_by_category.setdefault(category, []).append(shape_iou)
        mean_ious = {name: float(np.mean(ious)) for name, ious in sorted(ious_by_category.items())}
        if ious_by_category:
            metrics["instance_miou"] = float(np.concatenate(list(ious_by_category.values())).mean())
            metrics["category_miou"] = float(np.mean(list(mean_ious.values())))
        return metrics, {name: {"miou": mean_iou} for name, mean_iou in mean_ious.items()}

    def evaluate_split(
        self, records: Sequence[Record], is_test: bool, primary_metrics: Sequence[str]
    ) -> Evaluation:
        """Scores every record.

        Args:
            records: prepared scenes or objects.
            is_test: enables `config.eval.votes`, and the point dropout sweep `config.eval.thinned`.
            primary_metrics: the columns of that sweep's table.

        Returns:
            The metrics, the majority-class baseline, previews, and tables by class or category.

        Raises:
            InputError: if no point has one of `config.classes`.
        """
        vote_count = self.config.eval.votes if is_test else 1
        results = self._score_records(records, vote_count, 0.0)
        metrics, category_table = self._compute_metrics(results)
        confusion = np.sum([result.confusion for result in results], axis=0)
        if category_table:
            tables = {"By category": category_table}
            baseline_results = [
                result._replace(confusion=label_scores.compute_majority_confusion(result.confusion))
                for result in results
            ]
        else:
            tables = {"By class": label_scores.compute_class_scores(confusion, self.class_names)}
            baseline_results = [_RecordResult(label_scores.compute_majority_confusion(confusion))]
        if is_test and self.config.eval.thinned:
            metrics_by_rate = {0.0: metrics} | {
                rate: self._compute_metrics(self._score_records(records, vote_count, rate))[0]
                for rate in _DROPOUT_RATES
            }
            tables[_DROPOUT_TABLE_TITLE] = {
                str(rate): {name: rate_metrics[name] for name in primary_metrics}
                for rate, rate_metrics in metrics_by_rate.items()
            }
        previews = [result.preview for result in results if result.preview]
        images = {
            "scenes": label_images.render_labelled_scenes(
                previews, ("ground truth", "prediction"), self.class_names
            ),
            "confusion": label_images.render_confusion_matrix(confusion, self.class_names),
        }
        clouds = {
            "truth_beside_prediction": label_images.build_label_comparison_cloud(
                previews[0], self.class_names
            )
        }
        baselines = {MAJORITY_BASELINE: self._compute_metrics(baseline_results)[0]}
        return Evaluation(metrics, baselines, images, clouds, tables)
