"""The interface between a task and the training loop."""

import abc
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from datasets import pipeline
from datasets.builders.preparation import Builder
from datasets.pipeline import Example
from datasets.transforms.subsets import Record
from experiments.export.saved_model import Endpoint
from experiments.inference import graphs
from experiments.metrics.evaluation import Evaluation

Batch = Mapping[str, tf.Tensor]


class Task(abc.ABC):
    """The examples, model, loss, metrics and served functions of one task.

    The model takes raw points and is exported. Its `network` takes sorted points and is trained.

    Args:
        config: see `configs/base.py`.

    Attributes:
        primary_metrics: the metrics to print, with their descriptions. The first one selects the
            exported checkpoint.
        get_forward: returns the cached inference function of a network.
    """

    primary_metrics: ClassVar[dict[str, str]]

    def __init__(self, config: ConfigDict) -> None:
        self.config = config
        self.get_forward = functools.cache(graphs.build_forward)

    def attach_builder(self, builder: Builder) -> None:
        """Stores the dataset builder. Is called before any record is loaded.

        Args:
            builder: that of `config.data`.
        """
        self.builder = builder

    def load_splits(self) -> dict[str, Sequence[Record]]:
        """Prepares and opens the attached builder's dataset.

        Returns:
            The records by split, in the form that this task reads.
        """
        return self.builder.load_splits()

    def fill_config_from_data(  # noqa: B027
        self, records_by_split: Mapping[str, Sequence[Record]], source_config: ConfigDict | None
    ) -> None:
        """Sets the config fields that depend on the data.

        Args:
            records_by_split: the loaded dataset.
            source_config: that of the model to fine-tune, or None.

        Raises:
            InputError: if the task cannot be trained on the data.
        """

    def transfer_weights(
        self, model: keras.Model, source_model: keras.Model, source_config: ConfigDict
    ) -> None:
        """Initialises `model` from a trained `source_model` that has other classes.

        Args:
            model: the new model.
            source_model: the trained model.
            source_config: its config, with its classes.
        """
        raise NotImplementedError

    @abc.abstractmethod
    def make_example(self, record: Record, rng: np.random.Generator, training: bool) -> Example:
        """Augments, samples and sorts one record.

        Args:
            record: one element of a dataset split.
            rng: the source of all randomness.
            training: whether the example is for training, not for `predict_batches`.

        Returns:
            The network inputs and the targets, with the same shapes for every record.
        """

    @abc.abstractmethod
    def build_model(self) -> keras.Model:
        """Builds the untrained model.

        Returns:
            A model of raw points, with the trainable `network` of sorted points.
        """

    @abc.abstractmethod
    def compute_losses(self, batch: Batch, outputs: Any) -> dict[str, tf.Tensor]:
        """Computes the per-example loss.

        Args:
            batch: B stacked results of `make_example`.
            outputs: the network's output for `batch`.

        Returns:
            `loss [B]`, and any other values `[B]` to log.
        """

    @abc.abstractmethod
    def evaluate_network(
        self, network: keras.Model, records: Sequence[Record], is_test: bool
    ) -> Evaluation:
        """Evaluates the network on one split.

        Args:
            network: the `network` of the model.
            records: the split.
            is_test: adds the slow parts of the test report, such as baselines and voting.

        Returns:
            At least the `primary_metrics`.
        """

    @abc.abstractmethod
    def build_endpoints(self, model: keras.Model) -> dict[str, Endpoint]:
        """Defines the SavedModel's functions.

        Args:
            model: a result of `build_model`.

        Returns:
            Each function and its input signature, by name. One must be named `serve`.
        """

    def compute_selection_score(self, evaluation: Evaluation) -> float:
        """Computes the score that selects the exported checkpoint.

        Args:
            evaluation: of the validation split.

        Returns:
            A score for which lower is better.
        """
        return evaluation.metrics[next(iter(self.primary_metrics))]

    def predict_batches(
        self, network: keras.Model, records: Sequence[Record]
    ) -> Iterator[list[Example]]:
        """Runs `network` on every record exactly once.

        Args:
            network: the `network` of the model.
            records: one split.

        Yields:
            The examples of one batch, without padding, each with the network's `output`.
        """
        make_example = functools.partial(self.make_example, training=False)
        batch_size = min(self.config.eval.batch_size, len(records))
        for batch in pipeline.make_evaluation_batches(records, make_example, batch_size):
            arrays = {name: value.numpy() for name, value in batch.items()}
            arrays["output"] = self.get_forward(network)(arrays)
            yield [
                {name: array[index] for name, array in arrays.items()}
                for index in np.flatnonzero(arrays["valid"])
            ]
