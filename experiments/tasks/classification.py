"""Shape classification: section 4.2 of HilbertNet."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from datasets.pipeline import Example
from datasets.transforms import classes, shapes
from datasets.transforms.subsets import Record
from experiments.cli import settings
from experiments.inference import graphs
from experiments.metrics import label_scores
from experiments.metrics.evaluation import Evaluation
from experiments.networks import label_networks, table
from experiments.tasks import label_examples
from experiments.tasks.base import Batch
from experiments.tasks.labels import MAJORITY_BASELINE, LabelTask
from experiments.visualization import label_images
from ops.errors import InputError
from point2point import models


class Classification(LabelTask):
    """Predicts one class per shape. An example has `points [N, 3]` and its class in `labels`."""

    primary_metrics = {
        "accuracy": "fraction of correctly classified shapes, without voting",
        "class_accuracy": "mean of the per-class accuracies",
    }

    @property
    def _dataset_class_names(self) -> list[str]:
        return self.builder.info.features["label"].names

    def fill_config_from_data(
        self, records_by_split: Mapping[str, Sequence[Record]], source_config: object
    ) -> None:
        if len(self._dataset_class_names) < 2:
            raise InputError(
                f"{self.config.data.root} has one class, but classification needs at least 2. "
                "Put each class in a subdirectory named after it."
            )
        network = settings.select_option(table.NETWORKS, self.config, "model.network")
        if (batch_size := self.config.train.batch_size) < network.min_batch_size:
            raise InputError(
                f"config.train.batch_size must be at least {network.min_batch_size} to classify "
                f"with {self.config.model.network}, got {batch_size}."
            )
        self.config.classes = classes.format_numbered_classes(self._dataset_class_names)

    def make_example(self, record: Record, rng: np.random.Generator, training: bool) -> Example:
        points = record["points"]
        if training:
            points = label_examples.augment_whole_shape(self.config, points, rng)
        sorted_points = shapes.prepare_shape(points, self.config.data.points)
        inputs = graphs.make_example(sorted_points, settings.has_rank_input(self.config))
        return {**inputs, "labels": np.array(record["label"], np.int32)}

    def build_model(self) -> keras.Model:
        return models.Classifier(
            label_networks.build_classification_network(self.config), self.config.data.points
        )

    def compute_losses(self, batch: Batch, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        one_hot_labels = tf.one_hot(batch["labels"], outputs.shape[1])
        return {
            "loss": self.compute_cross_entropy(one_hot_labels, outputs),
            "accuracy": tf.argmax(outputs, 1, tf.int32) == batch["labels"],
        }

    def evaluate_network(
        self, network: keras.Model, records: Sequence[Record], is_test: bool
    ) -> Evaluation:
        model_classes = classes.parse_classes(self.config.classes)
        class_names = [entry.name for entry in model_classes]
        dataset_classes = classes.parse_classes(
            classes.format_numbered_classes(self._dataset_class_names)
        )
        model_indices = np.array(classes.match_classes(dataset_classes, model_classes))
        if (model_indices < 0).any():
            raise InputError(
                f"The model has no class {self._dataset_class_names[model_indices.argmin()]}. Its "
                f"classes are {', '.join(class_names)}. Rename or remove that directory, or "
                "fine-tune the model."
            )
        labels, predictions = np.array(
            [
                (example["labels"], example["output"].argmax())
                for examples in self.predict_batches(network, records)
                for example in examples
            ]
        ).T
        confusion = label_scores.compute_confusion_matrix(
            model_indices[labels], predictions, len(class_names)
        )
        majority_confusion = label_scores.compute_majority_confusion(confusion)
        return Evaluation(
            metrics=label_scores.summarize_confusion(confusion),
            baselines={MAJORITY_BASELINE: label_scores.summarize_confusion(majority_confusion)},
            images={"confusion": label_images.render_confusion_matrix(confusion, class_names)},
            clouds={},
            tables={"By class": label_scores.compute_class_scores(confusion, class_names)},
        )
