"""Renders labelled scenes and confusion matrices."""

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from experiments.visualization.cloud_images import COLOURS, build_comparison_cloud, project_to_view
from ops import outliers

_PANEL_SIZE, _LEGEND_LINE_HEIGHT = 560, 18  # Pixels.
_ELEVATION = np.radians(50)
_MAX_3D_VIEW_POINTS = 20_000


def _make_palette(class_count: int) -> np.ndarray:
    """Returns distinct colours `[class_count + 1, 3]`. The last, grey, is for label -1."""
    hsv_colours = (
        (0.618 * index % 1, (0.75, 0.5, 0.95)[index % 3], (0.9, 0.65)[index // 3 % 2])
        for index in range(class_count)
    )
    rgb_colours = [*(colorsys.hsv_to_rgb(*hsv) for hsv in hsv_colours), (0.8,) * 3]
    return (255 * np.array(rgb_colours)).astype("u1")


def _normalise_scene(
    points: np.ndarray, labels: np.ndarray, class_names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Scales the scene to [-1, 1], and masks out its outliers and its occluding ceiling."""
    inlier_mask = outliers.find_shape_inliers(points)
    lower, upper = np.quantile(points[inlier_mask], [0.005, 0.995], axis=0)
    ceiling_indices = [index for index, name in enumerate(class_names) if name.lower() == "ceiling"]
    visible_mask = inlier_mask & ~np.isin(labels, ceiling_indices)
    radius = np.linalg.norm(upper - lower) / 2 or 1
    visible_mask = visible_mask if visible_mask.any() else inlier_mask
    return (points - (lower + upper) / 2) / radius, visible_mask


def _render_scene(points: np.ndarray, colours: np.ndarray) -> Image.Image:
    x, y, z = project_to_view(points, _ELEVATION)
    point_size = int(np.clip(0.8 * _PANEL_SIZE / np.sqrt(len(points)), 1, 6))
    depth_order = np.argsort(z)
    offsets = np.mgrid[:point_size, :point_size].reshape(2, 1, -1)
    corners = np.array([1 - y, 1 + x])[:, depth_order, None] * _PANEL_SIZE / 2
    # Points outside the image land on a one-pixel border, which is cropped.
    pixel_rows, pixel_columns = (corners.astype(int) + offsets).clip(0, _PANEL_SIZE + 1)
    pixels = np.full((_PANEL_SIZE + 2, _PANEL_SIZE + 2, 3), 255, np.uint8)
    shaded_colours = colours * np.clip(0.9 + 0.3 * points[:, 1:2] + 0.1 * z[:, None], 0.6, 1)
    pixels[pixel_rows, pixel_columns] = shaded_colours[depth_order, None]
    return Image.fromarray(pixels[1:-1, 1:-1])


def render_labelled_scenes(
    scenes: Sequence[Sequence[np.ndarray]], row_titles: Sequence[str], class_names: Sequence[str]
) -> np.ndarray:
    """Renders a grid of scenes coloured by class, with one column per scene and a legend.

    Args:
        scenes: each is y-up points `[N, 3]`, followed by class indices `[N]` for each row.
        row_titles: such as "ground truth" and "prediction".
        class_names: by class index.

    Returns:
        uint8 `[H, W, 3]`.
    """
    legend_left = _PANEL_SIZE * len(scenes)
    image = Image.new("RGB", (legend_left + 180, _PANEL_SIZE * len(row_titles)), "white")
    draw = ImageDraw.Draw(image)
    palette = _make_palette(len(class_names))
    for column, (points, *label_sets) in enumerate(scenes):
        points, visible_mask = _normalise_scene(points, label_sets[0], class_names)
        for row, labels in enumerate(label_sets):
            panel = _render_scene(points[visible_mask], palette[labels[visible_mask]])
            image.paste(panel, (column * _PANEL_SIZE, row * _PANEL_SIZE))
    for row, title in enumerate(row_titles):
        draw.text((6, row * _PANEL_SIZE + 4), title, "black", font_size=16)
    all_labels = np.concatenate([labels for _, *label_sets in scenes for labels in label_sets])
    present_classes = np.unique(all_labels)
    for line_index, class_index in enumerate(present_classes[present_classes >= 0]):
        top = 6 + _LEGEND_LINE_HEIGHT * line_index
        draw.rectangle((legend_left, top, legend_left + 12, top + 12), tuple(palette[class_index]))
        draw.text((legend_left + 18, top - 2), class_names[class_index], "black", font_size=14)
    return np.asarray(image)


def build_label_comparison_cloud(
    scene: Sequence[np.ndarray], class_names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Lays out a scene's ground truth and prediction side by side, as one coloured cloud.

    Args:
        scene: y-up points `[N, 3]`, true class indices `[N]`, and predicted ones `[N]`.
        class_names: by class index.

    Returns:
        Subsampled points `[M, 3]`, and uint8 colours `[M, 3]`.
    """
    points, labels, predictions = scene
    points, visible_mask = _normalise_scene(points, labels, class_names)
    indices = np.flatnonzero(visible_mask)[:: 1 + len(points) // _MAX_3D_VIEW_POINTS]
    paired_points, _ = build_comparison_cloud([[points[indices]] * 2])
    palette = _make_palette(len(class_names))
    return paired_points, palette[np.r_[labels[indices], predictions[indices]]]


def render_confusion_matrix(confusion: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Renders a confusion matrix in percent of each true class, without the unused classes.

    Args:
        confusion: `[C, C]`, indexed `[true, predicted]`.
        class_names: by class index.

    Returns:
        uint8 `[H, H, 3]`.
    """
    cell_size, margin = 26, 150
    present_classes = np.flatnonzero(confusion.any(axis=0) | confusion.any(axis=1))
    fractions = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    fractions = fractions[np.ix_(present_classes, present_classes)]
    image = Image.new("RGB", (margin + cell_size * len(present_classes),) * 2, "white")
    draw = ImageDraw.Draw(image)
    for row, class_index in enumerate(present_classes.tolist()):
        top = margin + cell_size * row
        draw.text((4, top + 5), class_names[class_index], "black", font_size=13)
    image.paste(image.crop((0, margin, margin, image.height)).rotate(90, expand=True), (margin, 0))
    draw.text((4, 4), "rows: true\ncolumns: predicted", "grey", font_size=13)
    for (row, column), fraction in np.ndenumerate(fractions):
        if fraction >= 0.005:
            left, top = margin + cell_size * column, margin + cell_size * row
            fill_colour = tuple((255 - (255 - COLOURS[0]) * fraction**0.5).astype(int))
            draw.rectangle((left, top, left + cell_size - 1, top + cell_size - 1), fill_colour)
            text_colour = "white" if fraction > 0.4 else "black"
            centre = (left + cell_size / 2, top + cell_size / 2)
            draw.text(centre, f"{100 * fraction:.0f}", text_colour, anchor="mm", font_size=11)
    return np.asarray(image)
