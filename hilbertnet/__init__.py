"""HilbertNet (Chen et al. 2022): voxels flattened to an image by the Hilbert curve, beside points.

Importing the package registers its layers, so that `.keras` files load.
"""

from hilbertnet import layers, models

__all__ = ["layers", "models"]
