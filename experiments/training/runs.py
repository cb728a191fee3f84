"""A complete run: loading the data, training, exporting and testing."""

import contextlib
import functools
import os
import shlex
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from ml_collections import ConfigDict
from PIL import Image

from datasets.builders.preparation import Builder
from datasets.scenes.splits import SPLITS
from datasets.transforms import subsets
from datasets.transforms.subsets import Record
from datasets.writing import write_atomically
from experiments import console
from experiments.artifacts import compilation_cache, manifests
from experiments.artifacts.manifests import Manifest
from experiments.artifacts.workdir import Workdir, write_json
from experiments.export import saved_model
from experiments.metrics.evaluation import Evaluation
from experiments.tasks.base import Task
from experiments.tasks.initialisation import create_task, initialize_model
from experiments.training import data_selection, distribution, resumption
from experiments.training.loop import Trainer
from experiments.training.summaries import SummaryWriter
from ops.errors import InputError, translate_disk_full


@contextlib.contextmanager
def translate_errors(workdir: Workdir) -> Iterator[None]:
    """Converts the runtime errors whose cause the user can fix into `InputError`.

    Args:
        workdir: the directory to name if the disk is full.

    Raises:
        InputError: for a full disk, exhausted memory, a lost worker or a corrupt XLA cache file.
    """
    try:
        with translate_disk_full(workdir.path):
            yield
    except tf.errors.OpError as error:
        resume_hint = "and rerun the command to resume from the last checkpoint."
        if isinstance(error, tf.errors.ResourceExhaustedError):
            raise InputError(
                f"Out of memory. Lower config.train.batch_size, {resume_hint}"
            ) from error
        if os.environ.get("TF_CONFIG") and "collective" in error.message.lower():
            raise InputError(f"A worker was lost. Stop the other workers, {resume_hint}") from error
        if any(text in error.message for text in ("Read less bytes", "Serialized cache")):
            raise InputError(
                f"The XLA cache in {compilation_cache.get_cache_directory()} has a corrupt file. "
                f"Delete the directory, {resume_hint}"
            ) from error
        raise


def _load_records(
    task: Task, builder: Builder, required_splits: Sequence[str]
) -> Mapping[str, Sequence[Record]]:
    """Prepares the dataset if necessary, and returns the records of each non-empty split."""
    task.attach_builder(builder)

    def require_splits(available_splits: Container[str]) -> None:
        for split in required_splits:
            if split not in available_splits:
                raise InputError(
                    f"{builder.root} has no examples for the {split} split. "
                    f"Add files in the layout {builder.LAYOUT}."
                )

    # Checked before the slow preparation, and again after it because it can skip files.
    require_splits(builder.list_expected_splits())
    records_by_split = {
        split: records for split, records in task.load_splits().items() if len(records)
    }
    require_splits(records_by_split)
    split_sizes = ", ".join(
        f"{len(records_by_split[split]):,} {split}" for split in SPLITS if split in records_by_split
    )
    print(f"Data: {builder.describe_source()}: {split_sizes}")
    return records_by_split


def _evaluate_test_split(
    task: Task, model: keras.Model, records: Sequence[Record], workdir: Workdir
) -> Evaluation:
    """Evaluates the model and the baselines, prints their metrics, and writes the images."""
    records = subsets.subsample_evenly(records, task.config.eval.test_examples)
    if task.config.eval.int8:
        from experiments.export import litert

        task.get_forward = functools.cache(litert.build_int8_forward)
    evaluation = task.evaluate_network(model.network, records, is_test=True)
    print(f"\nTest, {len(records):,} examples:")
    metrics_by_method = {"model": evaluation.metrics, **evaluation.baselines}
    console.print_table(
        {
            method: {name: metrics[name] for name in task.primary_metrics}
            for method, metrics in metrics_by_method.items()
        }
    )
    for name, description in task.primary_metrics.items():
        print(f"  {name}: {description}")
    for title, table in evaluation.tables.items():
        print(f"\n{title}:")
        console.print_table(table)
    print()
    for name, image in evaluation.images.items():
        with write_atomically(workdir.path / f"{name}.png") as temporary_path:
            Image.fromarray(image).save(temporary_path)
        print(f"Image:       {workdir.path / name}.png")
    return evaluation


def _open_run(
    config: ConfigDict, workdir: Workdir, source: Workdir | None, manifest: Manifest, restart: bool
) -> None:
    """Starts a run in a locked workdir, unless that holds one to resume."""
    workdir.require_no_foreign_files()
    if restart and workdir.has_weights():
        print(f"Moved the previous run to {workdir.archive_run().path}")
    if workdir.has_weights():
        resumption.require_fixed_fields(config, workdir)
    else:
        workdir.write_settings(config, resumption.start_history(config, source))
        manifests.write_manifest(manifest, workdir)


def _export_and_test(trainer: Trainer, model: keras.Model) -> dict[str, Any]:
    """Exports and tests the best weights of a trained run, and writes its metrics."""
    task, workdir, state = trainer.task, trainer.workdir, trainer.state
    if not trainer.workers.is_single_worker:
        # This runs on the chief only, and distributed variables would need all workers.
        model = initialize_model(task, None)
        trainer = trainer.to_single_device(model)
    exported_step, validation_results = trainer.select_best_weights(state)
    saved_model.export_model(model, task.build_endpoints(model), workdir)
    test_results = _evaluate_test_split(task, model, trainer.records_by_split["test"], workdir)
    if trainer.summary_writer:
        trainer.summary_writer.write_evaluation("test", test_results, exported_step)
    metrics = {
        "steps": state.step,
        "training_seconds": round(state.seconds, 1),
        "exported_step": exported_step,
        "validation": validation_results.metrics,
        "test": test_results.metrics,
        "baselines": test_results.baselines,
        "tables": test_results.tables,
    }
    trainer.store_settings()
    write_json(workdir.metrics_file, metrics)
    print(f"SavedModel:  {workdir.saved_model_directory} (step {exported_step})")
    print(f"TensorBoard: tensorboard --logdir {shlex.quote(str(workdir.path))}")
    return metrics


def train_and_evaluate(
    config: ConfigDict,
    workdir: Workdir,
    source: Workdir | None = None,
    strategy: tf.distribute.Strategy | None = None,
    data: data_selection.TrainingData | None = None,
    restart: bool = False,
) -> dict[str, Any]:
    """Trains or resumes, then exports and tests the weights with the best validation score.

    Args:
        config: see `configs/base.py`. The fields that depend on the data are filled in.
        workdir: receives the config, checkpoints, logs, exported model and metrics. If it holds a
            finished run, no file changes.
        source: a trained model to fine-tune.
        strategy: defaults to the workers in `TF_CONFIG`, or else all visible GPUs.
        data: the result of `data_selection.select_training_data`, if the caller has it.
        restart: whether to archive the run in `workdir`, and train from step 0.

    Returns:
        The contents of `metrics.json` on the chief, and an empty dict on other workers.

    Raises:
        InputError: if the config, the data, `workdir` or `source` is unusable, or if `workdir`
            holds a run with other data, another network, or settings that it cannot adopt.
        FloatingPointError: if the loss, its gradient or the network's output is not finite.
    """
    strategy = strategy or distribution.choose_strategy()
    task = create_task(config)
    workers = distribution.WorkerGroup(strategy)
    distribution.require_divisible(config.train.batch_size, strategy)
    builder, manifest = data or data_selection.select_training_data(
        config, workdir, source, restart
    )
    records_by_split = _load_records(task, builder, SPLITS)
    is_resumed = workdir.has_weights() and not restart
    weight_source = workdir if is_resumed else source
    task.fill_config_from_data(records_by_split, weight_source and weight_source.read_config())
    with strategy.scope():
        model = initialize_model(task, None if is_resumed else source)
    trainer = Trainer(task, model, records_by_split, workers, workdir)
    if not workers.is_chief:
        workers.wait_for_workers()  # Until the chief has opened the run.
        if not trainer.restore_run():
            trainer.train_network()
        workers.wait_for_workers()  # Until the chief has exported and tested.
        return {}
    with workdir.lock_for_training():
        _open_run(config, workdir, source, manifest, restart)
        print(f"Model: {model.network.count_params():,} parameters. Workdir: {workdir.path}")
        workers.wait_for_workers()
        if trainer.restore_run():
            metrics = workdir.read_final_metrics()
            print(
                f"{workdir.path} is already finished at step {metrics['steps']}, and is unchanged. "
                f"To train further, raise config.train.steps. {resumption.RESTART_HINT}"
            )
        else:
            if not workdir.manifest_file.exists():  # Release 0.4.0 wrote none.
                manifests.write_manifest(manifest, workdir)
            with contextlib.closing(SummaryWriter(workdir.path)) as summary_writer:
                summary_writer.write_config(config, trainer.state.step)
                trainer.summary_writer = summary_writer
                trainer.train_network()
                metrics = _export_and_test(trainer, model)
    workers.wait_for_workers()
    return metrics


def evaluate_model(
    config: ConfigDict, source: Workdir, workdir: Workdir, builder: Builder | None = None
) -> dict[str, Any]:
    """Evaluates a trained model on the test data that `select_test_data` selects.

    Args:
        config: see `configs/base.py`. Its `classes` are replaced by the model's.
        source: the preset or workdir to evaluate.
        workdir: receives the metrics and images. If it holds a run, they go to its subdirectory
            `eval`, so that the run's files stay unchanged.
        builder: the result of `data_selection.select_test_data`, if the caller has it.

    Returns:
        The contents of `metrics.json`.

    Raises:
        InputError: if the config, the data or `source` is unusable.
    """
    task = create_task(config)
    source_config = source.read_config()
    builder = builder or data_selection.select_test_data(config, source)
    if "classes" in config:
        config.classes = source_config.classes
    model = initialize_model(task, source)
    records = _load_records(task, builder, ["test"])["test"]
    if workdir.config_file.exists():
        workdir = Workdir(workdir.path / "eval")
    workdir.path.mkdir(parents=True, exist_ok=True)
    test_results = _evaluate_test_split(task, model, records, workdir)
    metrics = {
        "model": str(source.path),
        "data": config.data.to_dict(),
        "test": test_results.metrics,
        "baselines": test_results.baselines,
        "tables": test_results.tables,
    }
    write_json(workdir.metrics_file, metrics)
    print(f"Metrics:     {workdir.metrics_file}")
    return metrics
