"""The Hilbert curve and the Hilbert sort: Algorithm 1 of the Point2Point paper.

These functions work on NumPy arrays. `ops.hilbert.tensor` computes the same order in tensor ops.
"""

from ops.hilbert.codes import decode, encode
from ops.hilbert.curve import rotate_points
from ops.hilbert.sorting import argsort, compute_second_ranks, sort

__all__ = ["argsort", "compute_second_ranks", "decode", "encode", "rotate_points", "sort"]
