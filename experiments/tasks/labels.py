"""What classification and segmentation share: the loss and weight transfer."""

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from datasets.transforms import classes
from experiments.export.saved_model import Endpoint
from experiments.metrics.evaluation import Evaluation
from experiments.networks import label_networks
from experiments.tasks.base import Task

MAJORITY_BASELINE = "the commonest class"  # A key of metrics.json.


class LabelTask(Task):
    """The base of the tasks whose network outputs logits of `config.classes`."""

    def compute_cross_entropy(self, one_hot_labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Computes the cross-entropy with label smoothing `config.loss.smoothing`.

        Args:
            one_hot_labels: `[..., C]`, all 0 for an unlabelled element.
            logits: `[..., C]`.

        Returns:
            `[...]`, 0 for an unlabelled element.
        """
        smoothing = self.config.loss.smoothing
        uniform_labels = tf.reduce_mean(one_hot_labels, -1, keepdims=True)
        targets = (1 - smoothing) * one_hot_labels + smoothing * uniform_labels
        return -tf.reduce_sum(targets * tf.nn.log_softmax(logits), axis=-1)

    def transfer_weights(
        self, model: keras.Model, source_model: keras.Model, source_config: ConfigDict
    ) -> None:
        """Copies the backbone, and the head's weights of the classes whose names match."""
        source_head = source_model.network.get_layer(label_networks.HEAD)
        head = model.network.get_layer(label_networks.HEAD)
        head_weight_ids = {id(weight) for weight in head.weights}
        for weight, value in zip(model.network.weights, source_model.network.weights, strict=True):
            if id(weight) not in head_weight_ids:
                weight.assign(value)
        model_classes = classes.parse_classes(self.config.classes)
        source_classes = classes.parse_classes(source_config.classes)
        source_indices = np.array(classes.match_classes(model_classes, source_classes))
        weight_pairs = zip(head.get_weights(), source_head.get_weights(), strict=True)
        head.set_weights(
            [
                np.where(source_indices < 0, 0.1 * initial, trained[..., source_indices])
                for initial, trained in weight_pairs
            ]
        )

    def compute_selection_score(self, evaluation: Evaluation) -> float:
        return -super().compute_selection_score(evaluation)

    def build_endpoints(self, model: keras.Model) -> dict[str, Endpoint]:
        points_spec = tf.TensorSpec((None, None, None), name="points")
        return {"serve": (lambda points: {"probabilities": model(points)}, [points_spec])}
