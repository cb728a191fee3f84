"""`predict` for segmentation: labels every point of a file of any size."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import spatial

from datasets import reading, writing
from datasets.formats.cloud import Cloud
from datasets.scenes import blocks
from datasets.scenes.reader import Chunk, PointSource, describe_source
from datasets.scenes.scene import Scene, open_scene
from datasets.transforms import classes, features, shapes
from experiments import console
from experiments.artifacts import input_settings, loading
from experiments.inference import graphs, segmentation
from experiments.inference.jobs import Batch, Job, Options
from experiments.visualization import cloud_images, label_images
from ops import no_data
from ops.errors import InputError

_BLOCK_MARGIN = 0.03  # The overlap of adjacent blocks, as a fraction of their size.
_MAX_PREVIEW_POINTS = 300_000
_CONFIDENCE_LEVELS = 1000  # Confidences are quantised to int16 while a scene is processed.
_MAX_FEATURE_Z_SCORE = 5  # Of a file's median of a custom feature, against the training data.


class Labels(NamedTuple):
    """The segmentation of N points.

    Attributes:
        ids: int32 `[N]`, the class ids of the training data. -1 for a missing or isolated point.
        confidence: float32 `[N]`, the probability of the predicted class.
    """

    ids: np.ndarray
    confidence: np.ndarray


class SceneLabeller:
    """Segments files or arrays with a trained model.

    Args:
        model: a segmentation preset or workdir.
        **options: `columns`, `up`, `unit`, `min_range`, `votes` and `category`. See `jobs.Options`.

    Attributes:
        names: maps each class id to its name.

    Raises:
        InputError: if `model` is not a trained segmentation model, or an option is invalid.
    """

    def __init__(self, model: str | os.PathLike, **options: object) -> None:
        self.options = Options(**options)  # type: ignore[arg-type]
        self.config, loaded_model = loading.load_model(model, "segment")
        self.segmenter = segmentation.TiledSegmenter(
            self.config, graphs.build_forward(loaded_model.network, frozen=True)
        )
        self.names = {entry.ids[0]: entry.name for entry in self.segmenter.classes}
        self.reader = input_settings.create_reader(self.config, self.options.make_overrides())
        self.vote_count = self.options.votes or self.config.eval.votes
        valid_categories = sorted(set(self.segmenter.categories) - {""})
        if self.options.category not in ("", *valid_categories):
            raise InputError(
                "--category must be one of this model's categories "
                f"({', '.join(valid_categories) or 'none'}), got {self.options.category!r}."
            )
        self.printed_notes: set[str] = set()

    def _print_note_once(self, source_name: str, message: str) -> None:
        if message not in self.printed_notes:
            console.print_note(f"Note (not repeated for later files): {source_name} {message}")
        self.printed_notes.add(message)

    def _check_features(self, scene: Scene) -> None:
        model_config = self.config.model
        missing_features = [
            name for name in model_config.features if name not in scene.present_features
        ]
        hint = "If the values are in unnamed columns, name them with --columns."
        if missing_features and not self.config.data.drop_features:
            raise InputError(
                f"{scene.name} has no {missing_features[0]}, which this model needs. {hint} "
                "Or train with config.data.drop_features=0.15."
            )
        if missing_features:
            self._print_note_once(
                scene.name,
                f"has no {' or '.join(missing_features)}, and is labelled without it. {hint}",
            )
        custom_features = features.locate_custom_features(model_config.features).items()
        statistics = zip(custom_features, model_config.means, model_config.spreads, strict=True)
        for (name, column), mean, std in statistics:
            values = scene.sample[:, column]
            values = values[no_data.mask_valid_values(values[None])[0]] if len(values) else values
            if len(values) and abs(np.median(values) - mean) > _MAX_FEATURE_Z_SCORE * std:
                raise InputError(
                    f"{scene.name} has a median {name} of {np.median(values):.3g}, but the model "
                    f"was trained on {mean:.3g} +- {std:.3g}. Rescale that field to match."
                )

    def _report_convention(self, scene: Scene) -> None:
        """Prints a note if the scene is read otherwise than its header or the flags suggest."""
        actual, assumed = scene.convention, scene.assumed_convention
        if actual != assumed:
            flags = f"--unit={actual.unit:g} --up={'xyz'[actual.up_axis]}"
            self._print_note_once(scene.name, f"matches the model with {flags}, and is read so.")
        elif not math.isclose(self.options.unit or actual.unit, actual.unit, rel_tol=1e-3):
            self._print_note_once(
                scene.name, f"states a unit of {actual.unit:g}, which replaces --unit."
            )

    def _open_blocks(self, scene: Scene, scratch_directory: Path | None) -> blocks.Blocks:
        def iter_chunks() -> Iterator[Chunk]:
            with console.create_progress_bar(f"Reading {Path(scene.name).name}") as progress_bar:
                for chunk in scene:
                    progress_bar.update(len(chunk.points))
                    yield chunk

        model_config = self.config.model
        return blocks.Blocks(
            iter_chunks(),
            model_config.voxel,
            _BLOCK_MARGIN,
            scratch_directory,
            model_config.objects,
        )

    def _read_object(self, source: PointSource) -> Cloud:
        cloud = reading.concatenate_clouds(self.reader.read_clouds(source))
        if len(cloud.points) > blocks.BATCH_POINTS:
            raise InputError(
                f"{describe_source(source)} has {len(cloud.points):,} points, but an object may "
                f"have at most {blocks.BATCH_POINTS:,}. Downsample it first."
            )
        return cloud

    def _sample_surface(self, mesh: Cloud | None, scene: Scene) -> np.ndarray | None:
        """Returns samples `[M, 3]` of a mesh's faces, which its vertices cover poorly."""
        if mesh is None or mesh.faces is None:
            return None
        samples = shapes.sample_shape(mesh, self.config.data.points, np.random.default_rng(0))
        return scene.convert_points(samples)

    def _segment_blocks(
        self, scene: blocks.Blocks, samples: np.ndarray | None, source_name: str
    ) -> Iterator[tuple[blocks.Block, np.ndarray, np.ndarray]]:
        """Yields each block, its probabilities `[K, C]`, and each point's index into them."""
        title = f"Labelling {Path(source_name).name}"
        with console.create_progress_bar(title, scene.size) as progress_bar:
            for block in scene:
                points = block.points
                interior_mask = block.indices >= 0
                if self.config.model.objects:
                    if samples is not None:
                        points = _attach_vertex_features(samples, block)
                    segmented = self.segmenter.segment_object(
                        points, block.points[:, :3], self.vote_count, self.options.category
                    )
                    yield block, *segmented
                elif interior_mask.any():
                    segmented = self.segmenter.segment_scene(
                        points, self.vote_count, interior_mask, progress_bar.update
                    )
                    yield block, *segmented

    def __call__(
        self,
        source: PointSource,
        preview_path: Path | None = None,
        scratch_directory: Path | None = None,
    ) -> Labels:
        """Labels every point of `source`.

        Args:
            source: a file, a `Cloud`, a structured array, or an array `[N, 3 or more]` whose
                columns are read as a file's are.
            preview_path: if set, a PNG of the labelled scene is written there.
            scratch_directory: holds the temporary blocks of a scene that is too large for memory.
                The default is the system's temporary directory.

        Returns:
            The class ids `[N]` and their confidences `[N]`, in the order of the input points.

        Raises:
            InputError: if `source` cannot be read, has an ambiguous unit or up axis, lacks a
                required feature, has a custom feature on another scale than the training data, or
                is too large for an object model.
        """
        object_cloud = self._read_object(source) if self.config.model.objects else None
        source_scene = open_scene(self.reader, source, object_cloud)
        preview_chunks = []
        open_blocks = functools.partial(self._open_blocks, scratch_directory=scratch_directory)
        with source_scene.load_chunks(open_blocks) as scene:
            self._check_features(source_scene)
            self._report_convention(source_scene)
            samples = self._sample_surface(object_cloud, source_scene)
            # Points without coordinates have index -1, which selects the extra last entry.
            class_indices = np.full(scene.size + 1, -1, np.int16)
            confidence_levels = np.zeros(scene.size + 1, np.int16)
            preview_stride = 1 + scene.size // _MAX_PREVIEW_POINTS
            segmented_blocks = self._segment_blocks(scene, samples, source_scene.name)
            for block, probabilities, probability_indices in segmented_blocks:
                interior_mask = block.indices >= 0
                scene_indices = block.indices[interior_mask]
                probability_indices = probability_indices[interior_mask]
                class_indices[scene_indices] = probabilities.argmax(axis=1)[probability_indices]
                levels = np.rint(probabilities.max(axis=1) * _CONFIDENCE_LEVELS)
                confidence_levels[scene_indices] = levels[probability_indices]
                if preview_path:
                    preview_indices = np.flatnonzero(interior_mask)[::preview_stride]
                    preview_points = block.points[preview_indices, :3] + block.origin
                    preview_labels = class_indices[scene_indices[::preview_stride]]
                    preview_chunks.append((preview_points, preview_labels))
            label_chunks = [
                (class_indices[indices], confidence_levels[indices])
                for indices in scene.iter_representative_indices()
            ]
        if preview_path:
            preview = map(np.concatenate, zip(*preview_chunks, strict=True))
            self._write_preview(preview_path, *preview)
        class_indices, confidence_levels = map(np.concatenate, zip(*label_chunks, strict=True))
        class_ids = np.array([*self.names, classes.UNLABELLED], np.int32)
        return Labels(class_ids[class_indices], confidence_levels / np.float32(_CONFIDENCE_LEVELS))

    def _write_preview(self, path: Path, points: np.ndarray, class_indices: np.ndarray) -> None:
        scene = (cloud_images.convert_to_y_up(points, self.reader.network_up_axis), class_indices)
        with writing.write_atomically(path) as temporary_path:
            image = label_images.render_labelled_scenes([scene], [""], list(self.names.values()))
            Image.fromarray(image).save(temporary_path, "PNG")


def _attach_vertex_features(samples: np.ndarray, vertices: blocks.Block) -> np.ndarray:
    """Returns surface samples `[M, 3]` in the block's frame, with the nearest vertex's features."""
    coordinates = samples - vertices.origin
    points = vertices.points[spatial.KDTree(vertices.points[:, :3]).query(coordinates)[1]]
    points[:, :3] = coordinates
    return points


def label_scene_files(model: str | os.PathLike, batch: Batch, options: Options) -> dict[Path, str]:
    """Writes a copy of each file with `label` and `confidence` fields, or its labels as .npy.

    Args:
        model: a segmentation preset or workdir.
        batch: scenes or objects, and the output directory, which also holds temporary blocks.
        options: the flags of `predict`.

    Returns:
        The error message of each input that failed.

    Raises:
        InputError: if an output would replace another file, or `options.category` is unknown.
    """
    planned_jobs = batch.plan_jobs(
        lambda path: options.choose_suffix(path, has_attributes=True), [".png"] * options.preview
    )
    labeller = SceneLabeller(model, **vars(options))

    def label_file(job: Job) -> None:
        preview_path = job.make_sidecar_path(".png") if options.preview else None
        ids, confidence = labeller(job.input_path, preview_path, job.output_path.parent)
        if options.format == "npy":
            writing.write_array(job.output_path, ids)
        else:
            attributes = {"label": ids, "confidence": confidence}
            columns = labeller.reader.resolve_columns(job.input_path)
            writing.extend(job.input_path, job.output_path, attributes, columns)

    print("Labels:", ", ".join(f"{class_id} {name}" for class_id, name in labeller.names.items()))
    return batch.run_jobs(planned_jobs, label_file)
