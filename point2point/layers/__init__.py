"""The blocks of section V, and our extensions.

Features are `[B, N, C]`: B clouds, N points sorted along a space-filling curve, and C channels.
"""

from point2point.layers.aggregation import BilateralFeatureAggregation, MultiScaleFeatureAggregation
from point2point.layers.attention import AggregatedBlock, AttentiveRechecking, ChannelAttention
from point2point.layers.convolution import ConvolutionUnit, ResidualUnit
from point2point.layers.differences import Differences
from point2point.layers.extensions.fourier_features import Waves
from point2point.layers.extensions.local_geometry import LocalShape, NeighbourOffsets
from point2point.layers.extensions.neighbour_block import NeighbourBlock, Projection
from point2point.layers.extensions.neighbour_graph import (
    NeighbourGeometry,
    NeighbourPyramid,
    Unpool,
)
from point2point.layers.extensions.patches import Patches
from point2point.layers.extensions.scans import ScanDensities
from point2point.layers.extensions.spatial_attention import SpatialAttention
from point2point.layers.features import Normalise
from point2point.layers.ordering import CurveOrder, HilbertSorted, Reorder, Resort
from point2point.layers.resampling import Expand, Pool, Resample

__all__ = [
    "AggregatedBlock",
    "AttentiveRechecking",
    "BilateralFeatureAggregation",
    "ChannelAttention",
    "ConvolutionUnit",
    "CurveOrder",
    "Differences",
    "Expand",
    "HilbertSorted",
    "LocalShape",
    "MultiScaleFeatureAggregation",
    "NeighbourBlock",
    "NeighbourGeometry",
    "NeighbourOffsets",
    "NeighbourPyramid",
    "Normalise",
    "Patches",
    "Pool",
    "Projection",
    "Reorder",
    "Resample",
    "ResidualUnit",
    "Resort",
    "ScanDensities",
    "SpatialAttention",
    "Unpool",
    "Waves",
]
