"""Point segmentation: section VI-C of Point2Point, and section 4.2 of HilbertNet."""

import functools
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from datasets.builders import shapenet_part
from datasets.builders.preparation import Builder
from datasets.pipeline import Example
from datasets.scenes import height_profile
from datasets.transforms import classes, subsets
from datasets.transforms.features import locate_custom_features
from datasets.transforms.subsets import Record
from experiments.cli import settings
from experiments.inference import graphs, segmentation
from experiments.metrics.evaluation import Evaluation
from experiments.networks import label_networks
from experiments.tasks.base import Batch
from experiments.tasks.label_examples import CropSampler
from experiments.tasks.labels import LabelTask
from experiments.tasks.segmentation_scores import SegmentationEvaluator
from ops import no_data
from ops.errors import InputError
from point2point import models

_STATISTICS_RECORD_COUNT = 32  # The sample for the mean and std of the custom features.
_CLASS_SIZE_OFFSET = 30  # Points. Bounds the loss weight of a class that is rare in a crop.


class Segmentation(LabelTask):
    """Predicts one class per point of a scene or an object.

    An example has `points [N, 3 + F]` and the class indices `labels [N]`, -1 where unlabelled.
    """

    primary_metrics = {
        "miou": "mean IoU of the classes in the ground truth, over all original points",
        "accuracy": "fraction of correctly labelled points",
    }

    def attach_builder(self, builder: Builder) -> None:
        super().attach_builder(builder)
        if isinstance(builder, shapenet_part.ShapeNetPart):
            self.primary_metrics = {  # type: ignore[misc]
                "instance_miou": "mean over the shapes of the mean IoU of their category's parts",
                "category_miou": "mean over the categories of their instance_miou",
                "accuracy": self.primary_metrics["accuracy"],
            }

    def _get_declared_classes(self) -> tuple[str, ...]:
        """Returns the classes that the config or the dataset names, if any."""
        return self.config.data.classes or self.builder.CLASSES  # type: ignore[attr-defined]

    def _list_label_ids(self, split: str) -> list[int]:
        label_ids = self.builder.list_label_ids(split)  # type: ignore[attr-defined]
        return [label_id for label_id in label_ids if label_id not in self._ignored_ids]

    @functools.cached_property
    def _ignored_ids(self) -> list[int]:
        ignored_classes = classes.parse_classes(self.config.data.ignore)
        return [label_id for entry in ignored_classes for label_id in entry.ids]

    def fill_config_from_data(
        self, records_by_split: Mapping[str, Sequence[Record]], source_config: object
    ) -> None:
        config, model_config = self.config, self.config.model
        config.classes = self._get_declared_classes()
        if not config.classes:
            label_ids = set().union(*map(self._list_label_ids, records_by_split))
            config.classes = tuple(map(str, sorted(label_ids)))
        if len(config.classes) < 2:
            raise InputError(
                f"{self.builder.root} has only the labels {list(config.classes)}, but training "
                "needs at least 2. If another field holds the labels, set config.data.label_field."
            )
        if (custom_features := locate_custom_features(model_config.features)) and not source_config:
            records = subsets.subsample_evenly(records_by_split["train"], _STATISTICS_RECORD_COUNT)
            columns = list(custom_features.values())
            values = np.concatenate([record["rows"][:, columns] for record in records], dtype=float)
            values[~no_data.mask_valid_values(values.T).T] = np.nan
            for name, feature_values in zip(custom_features, values.T, strict=True):
                if np.isnan(feature_values).all():
                    raise InputError(
                        f"No training file has the field {name} of config.model.features."
                    )
            model_config.means = tuple(np.nanmean(values, axis=0).tolist())
            model_config.spreads = tuple(std or 1.0 for std in np.nanstd(values, axis=0).tolist())
        if not model_config.objects:
            records = subsets.subsample_evenly(records_by_split["train"], _STATISTICS_RECORD_COUNT)
            scenes = (record["rows"] for record in records)
            config.height_profile = height_profile.compute_mean_profile(scenes, model_config.voxel)
        self._crop_sampler = CropSampler(
            config, records_by_split["train"], self._map_ids_to_classes
        )
        feature_names = ", ".join(model_config.features) or "none"
        voxel_text = "" if model_config.objects else f" Voxel: {model_config.voxel:g}."
        print(f"Classes: {len(config.classes)}. Features: {feature_names}.{voxel_text}")

    @functools.cached_property
    def _class_mapping(self) -> tuple[list[classes.Class], np.ndarray]:
        """The dataset's classes, and the model's index of each, followed by `UNLABELLED`."""
        declared_classes = self._get_declared_classes()
        model_classes = classes.parse_classes(self.config.classes)
        dataset_classes = classes.parse_classes(declared_classes) or model_classes
        model_indices = list(range(len(model_classes)))
        if declared_classes != self.config.classes:
            model_indices = classes.match_classes(dataset_classes, model_classes) or model_indices
        unknown_labels = [
            entry.name
            for entry, model_index in zip(dataset_classes, model_indices, strict=True)
            if model_index < 0
        ]
        if not declared_classes:
            model_ids = {label_id for entry in model_classes for label_id in entry.ids}
            test_ids = self._list_label_ids("test")
            unknown_labels = [str(label_id) for label_id in test_ids if label_id not in model_ids]
        if unknown_labels:
            raise InputError(
                f"The model has no class for the label {unknown_labels[0]} of {self.builder.root}. "
                f"Its classes are {', '.join(self.config.classes)}. Map your ids to those names in "
                "config.data.classes, list others in config.data.ignore, or fine-tune the model."
            )
        return dataset_classes, np.array([*model_indices, classes.UNLABELLED], np.int32)

    def _map_ids_to_classes(self, label_ids: np.ndarray) -> np.ndarray:
        """Converts the label ids of a record to the model's class indices, or `UNLABELLED`."""
        dataset_classes, model_indices = self._class_mapping
        labels = model_indices[classes.map_ids_to_indices(label_ids, dataset_classes)]
        return np.where(np.isin(label_ids, self._ignored_ids), np.int32(classes.UNLABELLED), labels)

    def make_example(self, record: Record, rng: np.random.Generator, training: bool) -> Example:
        points, labels = self._crop_sampler.sample_example(record, rng)
        inputs = graphs.make_example(points, settings.has_rank_input(self.config))
        return {**inputs, "labels": labels}

    def build_model(self) -> keras.Model:
        network = label_networks.build_segmentation_network(self.config)
        return models.Segmenter(network, self.config.data.points, self.config.model.objects)

    def compute_losses(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """Adds the class-balanced cross-entropy and `config.loss.overlap` times a soft IoU loss."""
        one_hot_labels = tf.one_hot(batch["labels"], outputs.shape[2])
        class_sizes = tf.reduce_sum(one_hot_labels, axis=1)
        labelled_mask = tf.cast(batch["labels"] >= 0, tf.float32)
        class_weights = (class_sizes[..., None] + _CLASS_SIZE_OFFSET) ** -self.config.loss.balance
        point_weights = tf.matmul(one_hot_labels, class_weights)[..., 0]
        point_weights /= tf.maximum(tf.reduce_sum(point_weights, axis=1, keepdims=True), 1e-9)
        point_losses = self.compute_cross_entropy(one_hot_labels, outputs)
        cross_entropy = tf.reduce_sum(point_weights * point_losses, axis=1)
        if not self.config.loss.overlap:
            return {"loss": cross_entropy}
        probabilities = tf.nn.softmax(outputs)
        present_mask = tf.cast(class_sizes > 0, tf.float32)
        intersection = tf.matmul(labelled_mask[:, None], probabilities * one_hot_labels)[:, 0]
        predicted_sizes = tf.matmul(labelled_mask[:, None], probabilities)[:, 0]
        soft_iou = intersection / (predicted_sizes + class_sizes - intersection + 1)
        iou_loss = tf.reduce_sum(present_mask * (1 - soft_iou), 1)
        iou_loss /= tf.maximum(tf.reduce_sum(present_mask, 1), 1.0)
        return {
            "loss": cross_entropy + self.config.loss.overlap * iou_loss,
            "cross_entropy": cross_entropy,
        }

    def evaluate_network(
        self, network: keras.Model, records: Sequence[Record], is_test: bool
    ) -> Evaluation:
        segmenter = segmentation.TiledSegmenter(self.config, self.get_forward(network))
        evaluator = SegmentationEvaluator(self.config, segmenter, self._map_ids_to_classes)
        return evaluator.evaluate_split(records, is_test, list(self.primary_metrics))
