"""Point2Point (Pandhare 2023): a 1D convolutional network on Hilbert-sorted points.

Importing the package registers its layers, models and losses with Keras, so that `.keras` files
load.
"""

from point2point import layers, losses, models

__version__ = "0.5.0.dev0"
__all__ = ["layers", "losses", "models"]
