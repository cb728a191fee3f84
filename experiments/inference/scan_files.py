"""`predict` for occupancy: writes the next scan, a ROS occupancy map, and an animation."""

import collections
import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

from datasets import writing
from datasets.scenes import sequences
from experiments import console
from experiments.inference.jobs import Batch, Job, Options
from experiments.inference.stream import OccupancyStream
from experiments.visualization import cloud_images
from ops.errors import InputError

_OCCUPIED_PIXEL, _FREE_PIXEL = 0, 254
_FRAME_DURATION_MS = 100
_ANIMATION_NAME = "animation.gif"


def _write_ros_map(image_path: Path, grid: np.ndarray, extent: float, cell_size: float) -> None:
    """Writes a PNG and its YAML for the ROS map server, with x to the right and y up."""
    with writing.write_atomically(image_path) as temporary_path:
        pixels = np.where(grid.T[::-1], _OCCUPIED_PIXEL, _FREE_PIXEL).astype(np.uint8)
        Image.fromarray(pixels).save(temporary_path, "PNG")
    fields = {
        "image": image_path.name,
        "resolution": cell_size,
        "origin": [-extent, -extent, 0.0],
        "negate": 0,
        "occupied_thresh": 0.65,
        "free_thresh": 0.196,
    }
    lines = (f"{name}: {json.dumps(value, ensure_ascii=False)}\n" for name, value in fields.items())
    with writing.write_atomically(image_path.with_suffix(".yaml")) as temporary_path:
        temporary_path.write_text("".join(lines), "utf-8", "surrogateescape")


@contextlib.contextmanager
def _open_animation(batch: Batch) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends a frame. Pillow's `save` would hold all frames in memory."""
    with (
        batch.store.stage_files(batch.output_directory, batch.input_paths[0].name) as directory,
        writing.write_atomically(directory / _ANIMATION_NAME) as temporary_path,
        temporary_path.open("wb") as file,
    ):

        def add_frame(pixels: np.ndarray) -> None:
            frame = Image.fromarray(pixels).quantize(32, Image.Quantize.FASTOCTREE)
            if not file.tell():
                file.writelines(GifImagePlugin.getheader(frame, info={"loop": 0})[0])
            file.writelines(
                GifImagePlugin.getdata(frame, duration=_FRAME_DURATION_MS, include_color_table=True)
            )

        yield add_frame
        if not file.tell():
            raise InputError(
                "--animation needs more consecutive scans than --ahead. "
                "All other outputs were written."
            )
        file.write(b";")


def forecast_scan_files(
    model: str | os.PathLike, batch: Batch, options: Options
) -> dict[Path, str]:
    """Writes a forecast and its occupancy map for each scan.

    Args:
        model: an occupancy preset or workdir.
        batch: the scans of one or more sequences.
        options: the flags of `predict`.

    Returns:
        The error message of each input that failed.

    Raises:
        InputError: if the scans' order is unknown, an output would replace an input or a file that
            is no result, or the animation has no frame.
    """
    scan_sequences = sequences.split_sequences(batch.input_paths, batch.named_paths)
    ordered_paths = [path for sequence in scan_sequences for path in sequence]
    batch = batch._replace(input_paths=ordered_paths)
    planned_jobs = batch.plan_jobs(options.choose_suffix, (".png", ".yaml"))
    if options.animation:
        batch.validate_outputs([batch.output_directory / _ANIMATION_NAME])
    if len(scan_sequences) > 1:
        console.print_note(
            f"The {len(ordered_paths):,} scans form {len(scan_sequences):,} sequences. "
            f"The second starts at {scan_sequences[1][0]}."
        )
    stream = OccupancyStream(
        model,
        options.sensor_height,
        columns=options.columns,
        up=options.up,
        unit=options.unit,
        min_range=options.min_range,
    )
    positions = {
        path: (sequence_index, scan_index)
        for sequence_index, sequence in enumerate(scan_sequences)
        for scan_index, path in enumerate(sequence)
    }
    last_pushed_position = (-1, 0)
    pending_grids: collections.deque[np.ndarray] = collections.deque(maxlen=options.ahead)

    def forecast_file(job: Job) -> None:
        nonlocal last_pushed_position
        sequence_index, scan_index = positions[job.input_path]
        if last_pushed_position != (sequence_index, scan_index - 1):
            pending_grids.clear()
            if last_pushed_position[0] == sequence_index:
                stream.skip()  # The previous scan failed.
            else:
                stream.reset()
        points, grid = stream.push(job.input_path, options.ahead)
        last_pushed_position = sequence_index, scan_index
        if add_frame and len(pending_grids) == options.ahead:
            observed_grid = stream.compute_observed_grid()
            add_frame(cloud_images.render_grid_overlay(pending_grids[0], observed_grid))
        pending_grids.append(grid)
        if options.format == "npy":
            writing.write_array(job.output_path, points)
        else:
            writing.write(job.output_path, np.pad(points, [(0, 0), (0, 1)]))
        _write_ros_map(job.make_sidecar_path(".png"), grid, stream.extent, stream.cell)

    with _open_animation(batch) if options.animation else contextlib.nullcontext() as add_frame:
        return batch.run_jobs(planned_jobs, forecast_file)
