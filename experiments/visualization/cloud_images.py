"""Renders point clouds and occupancy grids, for TensorBoard and PNG files."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ops import rotations

COLOURS = np.array([(40, 110, 200), (230, 120, 30), (50, 160, 90)], np.uint8)
_PANEL_SIZE, _GRID_IMAGE_SIZE = 256, 480  # Pixels.
_AZIMUTH, _ELEVATION = np.radians(35), np.radians(25)


def convert_to_y_up(points: np.ndarray, up_axis: int) -> np.ndarray:
    """Cycles the axes of `[N, 3]` so that `up_axis` becomes y, as 3D viewers expect."""
    return np.roll(points, 1 - up_axis, axis=1)


def project_to_view(points: np.ndarray, elevation: float) -> np.ndarray:
    """Rotates a cloud into the frame of an orthographic camera above one of its corners.

    Args:
        points: `[N, 3]`, with y up.
        elevation: the camera's angle above the horizon, in radians.

    Returns:
        `[3, N]`: x to the right, y up, and z towards the camera.
    """
    azimuth_rotation = rotations.make_rotation_matrix(-_AZIMUTH, 1)
    elevation_rotation = rotations.make_rotation_matrix(elevation, 0)
    return (points @ azimuth_rotation @ elevation_rotation).T


def _render_cloud(points: np.ndarray, colour: np.ndarray) -> Image.Image:
    """Renders a y-up cloud in the unit ball, fading to white with depth."""
    x, y, z = project_to_view(points, _ELEVATION)
    pixels = np.c_[1 + 0.92 * x, 1 - 0.92 * y] * _PANEL_SIZE  # Supersampled twice, to antialias.
    shaded_colours = colour + (255 - colour) * np.clip(0.3 - 0.45 * z[:, None], 0, 0.7)
    image = Image.new("RGB", (2 * _PANEL_SIZE, 2 * _PANEL_SIZE), "white")
    draw = ImageDraw.Draw(image)
    for index in np.argsort(z):
        draw.circle(tuple(pixels[index]), 3, tuple(shaded_colours[index].astype(int)))
    return image.reduce(2)


def render_comparison(
    cloud_groups: Sequence[Sequence[np.ndarray]], row_titles: Sequence[str]
) -> np.ndarray:
    """Renders a grid of clouds, with one column per group.

    Args:
        cloud_groups: for each shape, one y-up cloud `[N, 3]` in the unit ball per row.
        row_titles: at most `len(COLOURS)`.

    Returns:
        uint8 `[H, W, 3]`.
    """
    image = Image.new("RGB", (_PANEL_SIZE * len(cloud_groups), _PANEL_SIZE * len(row_titles)))
    for column, clouds in enumerate(cloud_groups):
        for row, points in enumerate(clouds):
            panel = _render_cloud(points, COLOURS[row])
            image.paste(panel, (column * _PANEL_SIZE, row * _PANEL_SIZE))
    for row, title in enumerate(row_titles):
        ImageDraw.Draw(image).text((6, row * _PANEL_SIZE + 4), title, "black", font_size=16)
    return np.asarray(image)


def render_grid_overlay(predicted_grid: np.ndarray, true_grid: np.ndarray) -> np.ndarray:
    """Renders two occupancy grids in a bird's-eye view, with x up.

    Args:
        predicted_grid: bool `[X, Y]`, drawn in orange.
        true_grid: bool `[X, Y]`, drawn in blue. Cells occupied in both are dark grey.

    Returns:
        uint8 `[H, W, 3]`.
    """
    palette = np.array([(255, 255, 255), COLOURS[0], COLOURS[1], (40, 40, 40)], np.uint8)
    image = Image.fromarray(palette[(2 * predicted_grid + true_grid)[::-1, ::-1]])
    image = image.resize((_GRID_IMAGE_SIZE, _GRID_IMAGE_SIZE), Image.Resampling.NEAREST)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, _GRID_IMAGE_SIZE - 1, _GRID_IMAGE_SIZE - 1), outline="grey")
    for index, label in enumerate(("true", "predicted", "both"), 1):
        draw.text((6, 16 * index - 12), label, tuple(palette[index]), font_size=14)
    return np.asarray(image)


def build_comparison_cloud(
    cloud_groups: Sequence[Sequence[np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    """Lays out clouds on a grid as one coloured cloud, because a browser allows few 3D views.

    Args:
        cloud_groups: for each row of the grid, one cloud `[N, 3]` in the unit ball per column.

    Returns:
        Points `[M, 3]`, and uint8 colours `[M, 3]` that identify the column.
    """
    points, colours = [], []
    for row, clouds in enumerate(cloud_groups):
        for column, cloud in enumerate(clouds):
            offset = np.array([2 * column - len(clouds) + 1, len(cloud_groups) - 1 - 2 * row, 0])
            points.append(cloud + offset)
            colours.append(np.tile(COLOURS[column], (len(cloud), 1)))
    return np.concatenate(points), np.concatenate(colours)
