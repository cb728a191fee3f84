"""Entropic optimal transport between point clouds: section IV of Point2Point.

    distance = min over plans P of <P, C> - epsilon H(P),   H(P) = -sum P (log P - 1)

Each cloud has total mass 1, distributed uniformly over its unmasked points.

The modules, from the caller down: `api` (batches), `pair` (one pair of clouds), `annealing` (the
epsilon schedule), `iteration` (Sinkhorn's update), `acceleration` (L-BFGS), `kernels` and
`streaming` (products with the Gibbs kernel), and `costs`.
"""

from ops.sinkhorn.api import Result, divergence, solve

__all__ = ["Result", "divergence", "solve"]
