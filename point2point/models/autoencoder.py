"""Reconstruction (section VI-D): the backbone's two halves, connected only by a latent code."""

import itertools
import math
from typing import Any

import keras
from keras import ops

from ops.errors import InputError
from ops.tensor import backend, inliers
from ops.tensor.backend import Tensor
from point2point import layers
from point2point.layers.base import serializable
from point2point.layers.ordering import make_network_inputs
from point2point.models import backbones
from point2point.models.wrapper import Wrapper


def _choose_strides(min_product: int) -> tuple[int, ...]:
    """Returns three near-equal strides, descending, with the smallest product >= `min_product`."""
    max_stride = 2 * math.ceil(min_product ** (1 / 3))
    candidates = itertools.combinations_with_replacement(range(max_stride, 0, -1), 3)
    return min(
        (strides for strides in candidates if math.prod(strides) >= min_product),
        key=lambda strides: (math.prod(strides), strides),
    )


@serializable
class Autoencoder(keras.Model):
    """Encodes sorted points as a latent code, and decodes the code to points.

    Maps sorted points `[B, N, 3]` in the unit ball to a code `[B, code_size]`, and that to
    `[B, points, 3]`. The curve is divided into `runs` segments, each described by an equal slice of
    the code. The input is first resampled along the curve to a fixed size, so N is arbitrary.

    Args:
        size: "S", "M" or "L".
        points: the number of points to reconstruct.
        code_size: the length of the latent code.
        runs: the number of curve segments that the code describes.
        centroids: whether the first three values of each slice are the segment's centroid. Points
            are then decoded as offsets from it.
        order: "hilbert", or "z-order" or "random" to re-sort the points for an ablation.
        patches: the number of k-means iterations that turn the segments into compact patches, whose
            centres replace the centroids. See `layers.Patches`.
        context: the number of `layers.SpatialAttention` blocks at the start of the decoder.
        **kwargs: the other fields of `backbones.Options`, and the arguments of `keras.Model`.

    Raises:
        InputError: if `code_size` is not a large enough multiple of `runs`, if `patches` or
            `context` is set without `centroids`, or if `size` or `order` is unknown.

    Examples:
        >>> autoencoder = models.Autoencoder("S", points=256, code_size=128, runs=16)
        >>> code = autoencoder.encode(keras.Input((None, 3)))
        >>> code.shape, autoencoder.decode(code).shape
        ((None, 128), (None, 256, 3))
    """

    def __init__(
        self,
        size: str = "L",
        points: int = 2048,
        code_size: int = 512,
        runs: int = 64,
        centroids: bool = False,
        order: str = "hilbert",
        patches: int = 0,
        context: int = 0,
        **kwargs: Any,
    ) -> None:
        option_values = {
            name: kwargs.pop(name) for name in vars(backbones.Options()) if name in kwargs
        }
        super().__init__(**{**kwargs, "autocast": False})
        if runs < 1 or code_size % runs or code_size // runs <= 3 * centroids:
            raise InputError(
                f"`code_size` ({code_size}) must be a multiple of `runs` ({runs}), "
                f"and `code_size / runs` must be at least {3 * centroids + 1}."
            )
        if (patches or context) and not centroids:
            raise InputError(
                f"The model's `patches` ({patches}) and `context` ({context}) require "
                "`centroids`. Set `centroids` to true, or both to 0."
            )
        self.options = backbones.Options(size, **option_values)
        self.points = points
        self.code_size = code_size
        self.runs = runs
        self.centroids = centroids
        self.order = order
        self.patches = patches
        self.context = context
        self.strides = _choose_strides(-(-points // runs))
        self.encoder = self._build_encoder()
        self.decoder = self._build_decoder()
        self.built = True

    def _build_encoder(self) -> keras.Model:
        inputs = self.options.make_inputs(3)
        segment_length = math.prod(self.strides)
        point_count = self.runs * segment_length
        resampled = [layers.Resample(point_count, name=f"resample_{x.name}")(x) for x in inputs]
        if self.order != "hilbert":
            resampled = layers.Resort(self.order, name="resort")(resampled)
        levels = backbones.build_contracting_path(resampled, self.options, self.strides, 3)
        features, centroids, _ = levels[-1]
        if self.patches:
            patches = layers.Patches(segment_length, self.patches, name="patches")
            centroids, descriptors = patches(resampled[0])
            features += layers.ConvolutionUnit(features.shape[2], name="patch_shapes")(descriptors)
        learned_width = self.code_size // self.runs - 3 * self.centroids
        code = keras.layers.Dense(learned_width, name="code", dtype="float32")(features)
        if self.centroids:
            code = ops.concatenate([centroids, code], axis=-1)
        code = ops.reshape(code, (-1, self.code_size))
        return keras.Model(inputs if len(inputs) > 1 else inputs[0], code, name="encoder")

    def _build_decoder(self) -> keras.Model:
        widths = self.options.widths
        code = keras.Input((self.code_size,), dtype="float32", name="code")
        segment_codes = ops.reshape(code, (-1, self.runs, self.code_size // self.runs))
        x = layers.ConvolutionUnit(widths[-1], 3, name="entry")(segment_codes)
        if self.centroids:
            x += backbones.embed_offsets(segment_codes[..., :3], widths[-1], "entry")
        for index in range(self.context):
            x = layers.SpatialAttention(name=f"context_{index}")([x, segment_codes[..., :3]])
        for index, stride in reversed(list(enumerate(self.strides))):
            upsampled = layers.Expand(widths[index], stride, name=f"up_{index}_expand")(x)
            x = backbones.build_aggregated_block(self.options, index, stride)([x, upsampled])
        kernel_initializer = keras.initializers.VarianceScaling(1e-3)
        points = keras.layers.Dense(
            3, kernel_initializer=kernel_initializer, name="points", dtype="float32"
        )(x)
        if self.centroids:
            upsample = keras.layers.UpSampling1D(math.prod(self.strides), dtype="float32")
            points += upsample(segment_codes[..., :3])
        points = layers.Resample(self.points, name="resample", dtype="float32")(points)
        return keras.Model(code, points, name="decoder")

    def encode(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        """Computes the latent code.

        Args:
            inputs: sorted points `[B, N, 3]`, or with `second_curve`, `[points, ranks [B, N]]`.
            training: whether batch norm runs in training mode.

        Returns:
            `[B, code_size]`.
        """
        return self.encoder(inputs, training=training)

    def decode(self, code: Tensor, training: bool | None = False) -> Tensor:
        """Reconstructs points from a latent code.

        Args:
            code: `[B, code_size]`.
            training: whether batch norm runs in training mode.

        Returns:
            `[B, points, 3]`.
        """
        return self.decoder(code, training=training)

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        return self.decode(self.encode(inputs, training), training)

    def get_config(self) -> dict[str, Any]:
        names = ("points", "code_size", "runs", "centroids", "order", "patches", "context")
        arguments = {name: getattr(self, name) for name in names}
        return {"name": self.name, **arguments, **vars(self.options)}


@serializable
class Reconstructor(Wrapper):
    """Applies an `Autoencoder` to raw points, in any order and at any position and scale.

    Maps `[B, N, 3]` to a reconstruction `[B, network.points, 3]` in the input's coordinate frame.
    Outliers and rows of NaN are ignored, by the rule of `ops.outliers`.

    Args:
        network: the `Autoencoder`.
        name: the model's name.
    """

    def encode(self, points: Tensor, training: bool | None = False) -> dict[str, Tensor]:
        """Sorts the inliers, normalises them to the unit ball, and encodes them.

        Args:
            points: `[B, N, 3]`.
            training: whether batch norm runs in training mode.

        Returns:
            The arguments of `decode`: `code [B, code_size]`, and the `centre [B, 3]` and
            `scale [B]` that normalisation removed.
        """
        points = ops.cast(points, "float32")
        # Sorting first makes even the mean's rounding independent of the input's order.
        shapes = inliers.sort_inliers(points, inliers.find_shape_inliers(points))
        anchor, counts = shapes.points[:, :1], shapes.counts[..., None]
        inlier_mask = ops.arange(ops.shape(points)[1], dtype="int32")[:, None] < counts
        offset_sum = ops.sum(ops.where(inlier_mask, shapes.points - anchor, 0.0), 1, keepdims=True)
        mean = offset_sum / ops.cast(counts, "float32")
        is_dynamic = backend.supports_dynamic_shapes(points)
        samples = shapes.resample(ops.max(counts) if is_dynamic else points.shape[1])
        offsets = samples - anchor - mean
        scale = ops.sqrt(ops.max(ops.sum(ops.square(offsets), axis=2), axis=1))
        normalised_points = offsets / ops.where(scale > 0, scale, 1.0)[:, None, None]
        inputs = make_network_inputs(normalised_points, self.network.options.second_curve)
        code = self.network.encode(inputs, training)
        return {"code": code, "centre": (anchor + mean)[:, 0], "scale": scale}

    def decode(
        self, code: Tensor, centre: Tensor, scale: Tensor, training: bool | None = False
    ) -> Tensor:
        """Reconstructs points from the outputs of `encode`.

        Args:
            code: `[B, code_size]`.
            centre: `[B, 3]`.
            scale: `[B]`.
            training: whether batch norm runs in training mode.

        Returns:
            `[B, network.points, 3]`, in the coordinate frame of the encoded points.
        """
        return self.network.decode(code, training) * scale[:, None, None] + centre[:, None]

    def call(self, points: Tensor, training: bool | None = False) -> Tensor:
        return self.decode(**self.encode(points, training), training=training)
