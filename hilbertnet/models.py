"""The two-branch network of Figure 4."""

from typing import Any

import keras
from keras import ops

from hilbertnet import images, layers
from ops.errors import InputError
from ops.tensor.backend import Tensor

_POINT_WIDTHS = (64, 64, 128, 128, 256, 512)
_IMAGE_WIDTHS = (8, 8, 16, 32, 64, 128)
_POOLED_UNIT_COUNT = 3
_SKIP_SOURCES = {4: 1, 5: 0}  # By index: the paper's unit 5 also reads unit 2, and 6 reads 1.
_EDGE_UNIT_INDICES = (1, 2, 3)
_PATCH_WIDTH = 128
_PATCH_CANDIDATES_PER_CENTRE = 4  # Sets how far a patch's candidate neighbours are subsampled.


def _normalise_to_cube(points: Tensor) -> Tensor:
    """Centres each cloud's bounding box, and scales its longest side to [-1, 1]."""
    lower = ops.min(points, axis=1, keepdims=True)
    upper = ops.max(points, axis=1, keepdims=True)
    half_extent = ops.max(upper - lower, axis=2, keepdims=True) / 2
    return (points - (lower + upper) / 2) / ops.maximum(half_extent, 1e-20)


def backbone(
    channels: int = 3,
    width: float = 1.0,
    image_width: float = 0.0,
    resolution: int = 64,
    curve: str = "hilbert",
    gathering: str = "hilbert",
    pooling: str = "hilbert",
    convolution: str = "attention",
    stride: int = 1,
    neighbours: int = 0,
    wide: bool = False,
) -> keras.Model:
    """Builds HilbertNet.

    `curve`, `gathering`, `pooling` and `convolution` select the ablations of Figure 8.

    Args:
        channels: the number of input channels per point, coordinates first.
        width: the channel multiplier: 1 is HilbertNet, 0.5 HilbertNet-M, and 0.25 HilbertNet-L
            (light).
        image_width: the channel multiplier of the image branch. 0 selects `width`.
        resolution: the number of voxels along each axis, a power of two from 16 to 256.
        curve: "hilbert" or "reshape".
        gathering: the interpolation method: "hilbert", "bilinear" or "trilinear".
        pooling: "hilbert" or "2d".
        convolution: "attention", or "2d" for a sparse 4 x 4 convolution without attention.
        stride: the point branch keeps every `stride`-th point, for tasks that pool over points.
            Sorted input makes this sample uniform. The image is built from all points.
        neighbours: if not 0, the point branch also reads this many nearest neighbours. The search
            takes O(N^2) time, so it suits single objects.
        wide: whether to append the penultimate layer's features, for `768 * width` in total.

    Returns:
        A model from points `[B, N, channels]`, in any order, to features
        `[B, ceil(N / stride), 256 * width]`.

    Raises:
        InputError: if an argument is out of range, or 2D pooling is combined with another ablation
            of `curve` or `gathering`.

    Examples:
        >>> models.backbone(width=0.25, resolution=32).output_shape
        (None, None, 64)
    """
    pool_2d = images.require_choice("pooling", pooling, ("hilbert", "2d")) == "2d"
    attend = images.require_choice("convolution", convolution, ("attention", "2d")) != "2d"
    if pool_2d and (curve, gathering) != ("hilbert", "hilbert"):
        raise InputError(
            "HilbertNet's `pooling='2d'` does not preserve the voxel grid, so `curve` and "
            f"`gathering` must be 'hilbert', got {curve!r} and {gathering!r}."
        )
    if resolution <= 2**_POOLED_UNIT_COUNT or width <= 0:
        raise InputError(
            "HilbertNet's `resolution` must be at least 16 and its `width` positive, "
            f"got {resolution} and {width}."
        )

    def scale_width(channel_count: int, multiplier: float = width) -> int:
        return max(1, round(channel_count * (multiplier or width)))

    x = inputs = keras.Input((None, channels), dtype="float32", name="points")
    points = _normalise_to_cube(inputs[..., :3])
    voxel_coordinates = points * (resolution / 2)
    features, cells = layers.HilbertFlatten(resolution, curve, name="flatten")([points, inputs])
    if stride > 1:
        x, points = inputs[:, ::stride], points[:, ::stride]
    if neighbours:
        candidate_stride = max(1, stride // _PATCH_CANDIDATES_PER_CENTRE)
        centres = voxel_coordinates[:, ::stride]
        candidates = ops.concatenate([voxel_coordinates, inputs[..., 3:]], axis=2)
        candidates = candidates[:, ::candidate_stride]
        patch_indices = layers.Nearest(neighbours, name="nearest")([centres, candidates[..., :3]])
        patch = layers.Patch(scale_width(_PATCH_WIDTH), name="patch")
        x = ops.concatenate([x, patch([centres, candidates, patch_indices])], axis=2)
        edge_indices = layers.Nearest(neighbours, name="nearest_kept")([centres, centres])

    image_embedding = layers.SharedUnit(scale_width(_IMAGE_WIDTHS[0], image_width), name="lift")
    image = [image_embedding(features, cells), cells]
    grid_options: dict[str, Any] = {"resolution": resolution, "length": resolution**2}
    unit_outputs: list[Tensor] = []
    for index, widths in enumerate(zip(_POINT_WIDTHS, _IMAGE_WIDTHS, strict=True)):
        name = f"unit_{index + 1}"
        point_filters = scale_width(widths[0])
        image_filters = scale_width(widths[1], image_width)
        image = layers.HilbertAttention(
            image_filters, **grid_options, attend=attend, name=f"{name}_attention"
        )(image)
        if index < _POOLED_UNIT_COUNT:
            pool = layers.HilbertPooling(
                **grid_options, curve=curve, plane=pool_2d, name=f"{name}_pooling"
            )
            image = pool(image)
            grid_options = {"resolution": pool.pooled.resolution, "length": pool.pooled.length}
        if index in _SKIP_SOURCES:
            x = ops.concatenate([x, unit_outputs[_SKIP_SOURCES[index]]], axis=2)
        context = layers.HilbertInterpolation(
            point_filters,
            **grid_options,
            curve=curve,
            method=gathering,
            name=f"{name}_interpolation",
        )([*image, points])
        if neighbours and index in _EDGE_UNIT_INDICES:
            edge_input = ops.concatenate([x, centres], axis=2)
            context += layers.Edges(point_filters, name=f"{name}_edges")([edge_input, edge_indices])
        x = layers.SharedUnit(point_filters, name=f"{name}_points")(x) + context  # Eq. 10.
        unit_outputs.append(x)

    global_features = layers.ImageAverage(name="average")(image)
    hidden_features = layers.SharedUnit(scale_width(512), name="joined")(x, whole=global_features)
    x = layers.SharedUnit(scale_width(256), name="narrowed")(hidden_features)
    squeezed = keras.layers.Dense(scale_width(64), "relu", name="squeeze")(global_features)
    excited = keras.layers.Dense(scale_width(256), "sigmoid", name="excite")(squeezed)
    x += excited[:, None]
    outputs = ops.concatenate([x, hidden_features], axis=2) if wide else x
    return keras.Model(inputs, outputs, name="hilbertnet")
