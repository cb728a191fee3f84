"""`predict` for single shapes: classification, reconstruction, and latent codes."""

import csv
import hashlib
import os
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from scipy import special

from datasets import reading, writing
from datasets.transforms import classes, shapes
from experiments.artifacts import input_settings, loading
from experiments.cli import settings
from experiments.inference import graphs, jobs
from experiments.inference.jobs import Batch, Job, Options
from ops import hilbert, outliers
from ops.errors import InputError, prefix_errors

_CSV_NAME = "predictions.csv"
# A spreadsheet evaluates a CSV cell that starts with one of these as a formula.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


class _ShapeReader:
    """Converts mesh and point cloud files to network inputs."""

    def __init__(self, config: ConfigDict, options: Options) -> None:
        self.config = config
        self.reader = input_settings.create_reader(config, options.make_overrides())
        self.axis_shift = self.reader.axis_shift

    def read_example(self, path: Path) -> tuple[dict[str, np.ndarray], np.ndarray, float]:
        """Returns the network inputs, and the centre `[3]` and scale that normalisation removed."""
        cloud = reading.concatenate_clouds(self.reader.read_clouds(path))
        point_count = self.config.data.points
        if cloud.faces is None:  # Sorting makes the sample independent of the order in the file.
            points = hilbert.sort(cloud.points[outliers.find_shape_inliers(cloud.points)])
            cloud = reading.Cloud(points[np.r_[True, np.diff(points, axis=0).any(axis=1)]])
        with prefix_errors(path):
            points = shapes.sample_shape(cloud, point_count, np.random.default_rng(0))
        sorted_points = shapes.prepare_shape(np.roll(points, self.axis_shift, axis=1), point_count)
        example = graphs.make_example(sorted_points, settings.has_rank_input(self.config))
        return example, *shapes.compute_frame(points)


def classify_shape_files(
    model: str | os.PathLike, batch: Batch, options: Options
) -> dict[Path, str]:
    """Writes `predictions.csv`, with the most probable class of each file and its probability.

    Args:
        model: a classification preset or workdir.
        batch: meshes or point clouds, one shape each, and the directory of the CSV file.
        options: the flags of `predict`.

    Returns:
        The error message of each input that failed.

    Raises:
        InputError: if the CSV file would replace an input, or a file that is no result.
    """
    input_paths = batch.input_paths
    batch.validate_outputs([batch.output_directory / _CSV_NAME])
    config, classifier = loading.load_model(model, "classify")
    reader = _ShapeReader(config, options)
    forward = graphs.build_forward(classifier.network, frozen=True, call_count=len(input_paths))
    class_names = [entry.name for entry in classes.parse_classes(config.classes)]
    predictions = {}

    def classify_file(input_path: Path) -> None:
        logits = graphs.run_example(forward, reader.read_example(input_path)[0])
        probabilities = special.softmax(logits)
        file_name = str(input_path)
        class_name = class_names[probabilities.argmax()]
        predictions[input_path] = (
            "./" * file_name.startswith(_FORMULA_PREFIXES) + file_name,
            "'" * class_name.startswith(_FORMULA_PREFIXES) + class_name,
            f"{probabilities.max():.4f}",
        )

    # Staging first reports an unwritable directory before any file is classified.
    with batch.store.stage_files(batch.output_directory, input_paths[0].name) as directory:
        failures = jobs.process_files(input_paths, classify_file, parallel=True)
        if predictions:
            with (
                writing.write_atomically(directory / _CSV_NAME) as temporary_path,
                temporary_path.open(
                    "w", encoding="utf-8", errors="surrogateescape", newline=""
                ) as file,
            ):
                csv_rows = (predictions[path] for path in input_paths if path in predictions)
                csv.writer(file).writerows([("file", "label", "probability"), *csv_rows])
    return failures


def _load_latent_code(path: Path, model_config: ConfigDict, decoder_hash: str) -> list[np.ndarray]:
    """Returns the code, centre and scale in a file of `--encode`, if this decoder matches them."""
    code_size = model_config.code_size
    with reading.translate_read_errors(path), np.load(path, allow_pickle=False) as archive:
        arrays = [np.asarray(archive[name], np.float64) for name in ("code", "centre", "scale")]
        # Codes without a hash predate every model with patches.
        is_other_model = (
            str(archive["model"]) != decoder_hash if "model" in archive else model_config.patches
        )
    has_valid_shapes = [array.shape for array in arrays] == [(code_size,), (3,), ()]
    if not has_valid_shapes or not np.isfinite(np.hstack(arrays)).all():
        raise InputError(
            f"{path} is not a finite latent code of size {code_size}. "
            "Create it with this model's --encode."
        )
    if is_other_model:
        raise InputError(
            f"{path} was encoded by another model. Pass that one as --model. "
            "The preset of release 0.2.0 is reconstruct-modelnet40-v1."
        )
    return arrays


def reconstruct_shape_files(
    model: str | os.PathLike, batch: Batch, options: Options
) -> dict[Path, str]:
    """Writes each shape's reconstruction in its own coordinates, or its latent code.

    Args:
        model: a reconstruction preset or workdir.
        batch: meshes or point clouds. With `options.decode`, .npz latent codes.
        options: the flags of `predict`.

    Returns:
        The error message of each input that failed.

    Raises:
        InputError: if an output would replace an input, or a file that is no result.
    """
    choose_suffix = (lambda _: ".npz") if options.encode else options.choose_suffix
    planned_jobs = batch.plan_jobs(choose_suffix)
    config, reconstructor = loading.load_model(model, "reconstruct")
    autoencoder = reconstructor.network
    reader = _ShapeReader(config, options)
    encode, decode = (
        graphs.build_forward(network, frozen=True, call_count=len(planned_jobs))
        for network in (autoencoder.encoder, autoencoder.decoder)
    )
    weight_bytes = b"".join(weight.tobytes() for weight in autoencoder.decoder.get_weights())
    decoder_hash = hashlib.sha256(weight_bytes).hexdigest()[:16]

    def reconstruct_file(job: Job) -> None:
        if options.decode:
            code, centre, scale = _load_latent_code(job.input_path, config.model, decoder_hash)
        else:
            example, centre, scale = reader.read_example(job.input_path)  # type: ignore[assignment]
            code = graphs.run_example(encode, example)
        if options.encode:
            with writing.write_atomically(job.output_path) as temporary_path:
                np.savez(temporary_path, code=code, centre=centre, scale=scale, model=decoder_hash)
            return
        points = graphs.run_example(decode, {"points": code.astype(np.float32)})
        points = np.roll(points, -reader.axis_shift, axis=1)
        writing.write(job.output_path, points * np.float64(scale) + centre)

    return batch.run_jobs(planned_jobs, reconstruct_file, parallel=True)
