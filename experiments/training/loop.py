"""The training loop of every task."""

import collections
import contextlib
import functools
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tqdm

from datasets import pipeline
from datasets.transforms import subsets
from datasets.transforms.subsets import Record
from experiments.artifacts.checkpoints import CheckpointManager, TrainingState
from experiments.artifacts.workdir import Workdir
from experiments.cli import settings
from experiments.metrics.evaluation import Evaluation
from experiments.tasks.base import Task
from experiments.training import optimizers, probes, resumption
from experiments.training.distribution import WorkerGroup
from experiments.training.step import make_step
from experiments.training.summaries import SummaryWriter
from ops.errors import InputError

_COMPILING_LABEL = "Compiling"
# Validation scores from before and after a change of these fields are not comparable.
_SCORE_FIELD_PREFIXES = ("eval.", "loss.", "data.ground_removal")


@contextlib.contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Yields a list that records the first SIGINT and SIGTERM. A repeated signal acts at once."""
    received_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()

    def record_signal(signal_number: Any, _: Any) -> None:
        received_signals.append(signal_number)
        signal.signal(signal_number, previous_handlers[signal_number])

    previous_handlers = {number: signal.signal(number, record_signal) for number in signal_numbers}
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


class _MetricAccumulator:
    """Sums the metrics and timings of the steps in one logging interval."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = collections.defaultdict(float)
        self.step_count = 0
        self.total_seconds = 0.0
        self.input_seconds = 0.0

    def add_step(self, metrics: Mapping[str, float], seconds: float, input_seconds: float) -> None:
        for name, value in metrics.items():
            self.sums[name] += value
        self.step_count += 1
        self.total_seconds += seconds
        self.input_seconds += input_seconds

    def compute_scalars(self, batch_size: int) -> dict[str, float]:
        return {
            **{f"train/{name}": total / self.step_count for name, total in self.sums.items()},
            "throughput/examples_per_second": self.step_count * batch_size / self.total_seconds,
            "throughput/share_waiting_for_input": self.input_seconds / self.total_seconds,
        }


class Trainer:
    """Trains a model's `network`, with validation, checkpoints and automatic resumption.

    Args:
        task: provides the config, the examples, the losses and the evaluation.
        model: created in the scope of `workers.strategy`.
        records_by_split: the records of "train" and "validation".
        workers: the processes that train together.
        workdir: the same directory for all workers. It must hold the run's config.

    Attributes:
        state: the run's state, which `restore_run` sets and `train_network` advances.
        summary_writer: None until the chief sets it.

    Raises:
        InputError: if `config.train.schedule` or `config.train.optimizer` is unknown.
    """

    def __init__(
        self,
        task: Task,
        model: keras.Model,
        records_by_split: Mapping[str, Sequence[Record]],
        workers: WorkerGroup,
        workdir: Workdir,
    ) -> None:
        self.task = task
        self.network = model.network
        self.records_by_split = records_by_split
        self.workers = workers
        self.workdir = workdir
        self.summary_writer: SummaryWriter | None = None
        self.state = TrainingState()
        self._changes: resumption.Changes = {}
        self.train_config = task.config.train
        self.schedule = settings.select_option(optimizers.SCHEDULES, task.config, "train.schedule")
        with workers.strategy.scope():
            self.optimizer = optimizers.make_optimizer(task, self.network)
        self.checkpoints = CheckpointManager(
            workdir.checkpoint_directory, self.network, self.optimizer
        )
        self.total_steps = self.train_config.steps or math.ceil(
            self.train_config.epochs * len(records_by_split["train"]) / self.train_config.batch_size
        )

    def _compute_progress(self, state: TrainingState) -> float:
        """The used fraction of the step budget or of the time budget, whichever is larger."""
        max_minutes = self.train_config.minutes
        time_fraction = state.seconds / (60 * max_minutes) if max_minutes else 0.0
        return min(1.0, max(state.step / self.total_steps, time_fraction))

    def _iter_batches(self, start_step: int) -> Iterator[Any]:
        make_dataset = functools.partial(
            pipeline.make_training_batches,
            self.records_by_split["train"],
            functools.partial(self.task.make_example, training=True),
            self.train_config.batch_size,
            self.task.config.seed,
            start_step,
        )
        return iter(self.workers.strategy.distribute_datasets_from_function(make_dataset))

    def _run_validation(self) -> Evaluation:
        records = subsets.subsample_evenly(
            self.records_by_split["validation"], self.task.config.eval.validation_examples
        )
        return self.task.evaluate_network(self.network, records, is_test=False)

    def _validate_and_log(self, step: int) -> Evaluation:
        evaluation = self._run_validation()
        if self.summary_writer:
            self.summary_writer.write_evaluation("validation", evaluation, step)
        metrics_text = "  ".join(
            f"{name} {evaluation.metrics[name]:.4f}" for name in self.task.primary_metrics
        )
        tqdm.tqdm.write(f"step {step}: validation {metrics_text}")
        return evaluation

    def _create_progress_bar(self, state: TrainingState) -> tqdm.tqdm:
        return tqdm.tqdm(
            total=1.0,
            initial=self._compute_progress(state),
            desc=_COMPILING_LABEL,
            bar_format="{desc} {percentage:3.0f}%|{bar:20}| {remaining} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 30,
            smoothing=0,
            disable=not self.workers.is_chief,
        )

    def _update_progress_bar(self, bar: tqdm.tqdm, state: TrainingState) -> None:
        progress = self._compute_progress(state)
        if self.workers.is_chief and bar.desc == _COMPILING_LABEL:
            # Excludes the compilation in the first step from the estimate of the remaining time.
            bar.start_t = time.time()
            bar.n = bar.last_print_n = bar.initial = progress
        bar.set_description_str(f"step {state.step}", refresh=False)
        bar.update(progress - bar.n)

    def store_settings(self) -> None:
        """Updates `config.json` and `history.json`. Call it once the settings have been used."""
        if self.workdir.read_history() != self.state.history:
            self.workdir.write_settings(self.task.config, self.state.history)

    def _save_checkpoint(self, state: TrainingState) -> None:
        record = self.records_by_split["train"][0]
        example = self.task.make_example(record, np.random.default_rng(0), training=False)
        probe = probes.compute_probe(self.network, example, self.train_config.precision)
        self.checkpoints.save(state, probe)
        self.store_settings()

    def _run_steps(self, state: TrainingState) -> None:
        """Advances `state` until the budget is used, or exits the process after a signal."""
        config, is_chief = self.train_config, self.workers.is_chief
        run_step = make_step(self.task, self.network, self.optimizer, self.workers.strategy)
        batches = self._iter_batches(state.step)
        accumulator = _MetricAccumulator()
        with self._create_progress_bar(state) as bar, _defer_signals() as received_signals:
            stop_signal = 0
            while self._compute_progress(state) < 1 and not stop_signal:
                start_time = time.perf_counter()
                batch = next(batches)
                input_seconds = time.perf_counter() - start_time
                learning_rate = config.learning_rate * self.schedule(self._compute_progress(state))
                outputs = run_step(batch, tf.constant(learning_rate))
                metrics = {name: float(value) for name, value in outputs.items()}
                state.step += 1
                if not math.isfinite(metrics["loss"] + metrics["gradient_norm"]):
                    raise FloatingPointError(
                        f"The loss or its gradient is NaN or infinite at step {state.step}. "
                        "All checkpoints precede that step. "
                        "Check the data, or lower config.train.learning_rate."
                    )
                metrics["learning_rate"] = learning_rate
                accumulator.add_step(metrics, time.perf_counter() - start_time, input_seconds)
                if state.step % config.log_every == 0 or state.step == self.total_steps:
                    scalars = accumulator.compute_scalars(config.batch_size)
                    accumulator = _MetricAccumulator()
                    if self.summary_writer:
                        self.summary_writer.write_scalars(scalars, state.step)
                    bar.set_postfix_str(f"loss {scalars['train/loss']:.5f}", refresh=False)
                if state.step % config.validate_every == 0 and is_chief:
                    score = self.task.compute_selection_score(self._validate_and_log(state.step))
                    if not state.best_step or score < state.best_score:
                        state.best_step, state.best_score = state.step, score
                # All workers must agree on when to stop, and on the elapsed time, which can
                # determine the learning rate.
                worker_seconds, worker_signals = self.workers.gather_values(
                    time.perf_counter() - start_time, max(received_signals, default=0)
                )
                state.seconds += float(worker_seconds.max())
                stop_signal = int(worker_signals.max())
                is_scheduled = state.step % config.checkpoint_every == 0
                is_last_step = stop_signal or self._compute_progress(state) == 1
                if is_chief and (is_scheduled or is_last_step or state.step == state.best_step):
                    self._save_checkpoint(state)
                self._update_progress_bar(bar, state)
            if stop_signal:
                # A worker that exits early could abort the chief before it has saved.
                self.workers.wait_for_workers()
                tqdm.tqdm.write(f"Saved step {state.step}. Rerun without --restart to resume.")
                sys.exit(128 + stop_signal)

    def _restore_best(self, state: TrainingState) -> bool:
        """Restores the variables of `state.best_step`, and returns whether that succeeded."""
        return self.checkpoints.restore(self.checkpoints.get_path(state.best_step)) is not None

    def _update_best_score(self, state: TrainingState) -> None:
        """Validates the best step again, so that its score compares with later ones."""
        if self._restore_best(state):
            state.best_score = self.task.compute_selection_score(self._run_validation())
            self.checkpoints.restore_latest()
        else:
            state.best_step = 0

    def _require_same_network(self) -> None:
        probe = self.checkpoints.restored_probe
        if probe and not probes.matches_probe(self.network, probe, self.train_config.precision):
            raise InputError(
                f"{self.workdir.path} holds another network: its weights of step {self.state.step} "
                "now give other outputs than when they were saved. Undo the change to the "
                f"network's code. {resumption.RESTART_HINT}"
            )

    def restore_run(self) -> bool:
        """Restores the latest checkpoint, if any, and writes no file. Every worker calls this.

        Returns:
            Whether the run is finished: it has no step left, and is exported and tested.

        Raises:
            InputError: if no checkpoint file loads, the workers restore different steps, the
                network's code has changed, or no step is left for a changed setting.
        """
        workdir, config = self.workdir, self.task.config
        self.state = state = self.checkpoints.restore_latest()
        stored_config = workdir.read_config()
        history = state.history if state.step else workdir.read_history()
        is_export_only = not state.step and workdir.model_file.exists()
        final_step = workdir.read_final_metrics().get("steps", 0)
        is_exported = final_step == state.step and workdir.saved_model_directory.exists()
        # Also a barrier, so that the chief writes nothing before every worker has read the above.
        if np.ptp(self.workers.gather_values(state.step)):
            raise InputError(
                f"The workers restored different steps from {self.checkpoints.directory}. "
                "Put the workdir on a shared file system."
            )
        self._require_same_network()
        stored_changes = resumption.extend_history({}, stored_config, config, state.step)[1]
        if is_export_only:
            if not final_step or resumption.select_effective_changes(stored_changes):
                raise InputError(
                    f"{workdir.path} has a finished model, but no checkpoint to resume from. To "
                    f"fine-tune it, pass it as --model. {resumption.RESTART_HINT}"
                )
            return True
        state.history, self._changes = resumption.extend_history(
            history, stored_config, config, state.step
        )
        if self._compute_progress(state) < 1:
            return False
        if not is_exported:  # The test uses `eval`, and a budget can end the run at this step.
            budget_fields = resumption.BUDGET_FIELDS if state.step <= self.total_steps else ()
            stored_changes = {
                field: values
                for field, values in self._changes.items()
                if not field.startswith(("eval.", *budget_fields))
            }
        resumption.require_no_changes(stored_changes, workdir.path, state.step, is_exported)
        return is_exported

    def train_network(self) -> TrainingState:
        """Trains to the end. Every worker calls this, after `restore_run`.

        Returns:
            The state after the last step.

        Raises:
            FloatingPointError: if the loss or its gradient is not finite.
            SystemExit: after SIGINT or SIGTERM, once a checkpoint is saved.
        """
        state = self.state
        if state.step:
            print(f"Resuming from step {state.step}")
        for field, (previous_value, value) in self._changes.items():
            print(f"From step {state.step}, config.{field}={value} instead of {previous_value}.")
        if state.best_step and any(
            name.startswith(_SCORE_FIELD_PREFIXES) for name in self._changes
        ):
            self._update_best_score(state)
        if self._compute_progress(state) < 1:
            self._run_steps(state)
        return state

    def to_single_device(self, model: keras.Model) -> Trainer:
        """Copies the weights into a model that is not distributed.

        Args:
            model: of the same architecture, created outside any strategy's scope.

        Returns:
            A trainer of `model`, with the same records, state, workdir and summary writer.
        """
        model.network.set_weights(self.network.get_weights())
        workers = WorkerGroup(tf.distribute.get_strategy())
        trainer = Trainer(self.task, model, self.records_by_split, workers, self.workdir)
        trainer.state, trainer.summary_writer = self.state, self.summary_writer
        return trainer

    def select_best_weights(self, state: TrainingState) -> tuple[int, Evaluation]:
        """Keeps the last step's weights, or restores an earlier step's if they validated better.

        Args:
            state: the result of `train_network`.

        Returns:
            The step of the weights that the network now has, and their validation results.
        """
        # The last step's score is not stored in `state`, so extending the run later selects the
        # same step as one uninterrupted run.
        if state.step % self.train_config.validate_every:
            last_evaluation = self._validate_and_log(state.step)
        else:
            last_evaluation = self._run_validation()
        is_earlier_step_better = (
            0 < state.best_step < state.step
            and not self.task.compute_selection_score(last_evaluation) <= state.best_score
        )
        if is_earlier_step_better and self._restore_best(state):
            return state.best_step, self._run_validation()
        return state.step, last_evaluation
