"""The blocks of section 3.

An image is `[features [B, S, C], cells [B, S]]`, the sparse format of `hilbertnet.images`.
"""

from hilbertnet.layers.attention import HilbertAttention
from hilbertnet.layers.flattening import HilbertFlatten, HilbertPooling, ImageAverage
from hilbertnet.layers.interpolation import HilbertInterpolation
from hilbertnet.layers.neighbours import Edges, Nearest, Patch
from hilbertnet.layers.units import SharedUnit

__all__ = [
    "Edges",
    "HilbertAttention",
    "HilbertFlatten",
    "HilbertInterpolation",
    "HilbertPooling",
    "ImageAverage",
    "Nearest",
    "Patch",
    "SharedUnit",
]
