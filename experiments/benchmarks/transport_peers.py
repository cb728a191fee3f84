"""Reference solvers of entropic optimal transport, for the squared cost and uniform weights.

Each takes `x [N, D]` and `y [M, D]`, and returns the gradient `[N, D]` with respect to `x`.
"""

import contextlib
import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, spatial, special

_EPSILON = 1e-3


def _compute_gradient(plan: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return 2 * (plan.sum(axis=1, keepdims=True) * x - plan @ y)


def solve_with_newton(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Solves by Newton's method in float64, from the potentials of POT's exact solver.

    Raises:
        RuntimeError: if the marginal error is not below 1e-6 after 200 iterations.
    """
    import ot

    x, y = x.astype(np.float64), y.astype(np.float64)
    a, b = ot.unif(len(x)), ot.unif(len(y))
    costs = spatial.distance.cdist(x, y, "sqeuclidean")
    g = ot.emd(a, b, costs, numItermax=10**8, log=True)[1]["v"] / _EPSILON
    for _ in range(200):
        plan = special.softmax(g - costs / _EPSILON, axis=1) * a[:, None]
        plan[plan < 1e-40] = 0  # Avoids subnormal products, which are slow.
        marginal = plan.sum(axis=0)
        error = np.abs(marginal - b).sum()
        if error < 1e-6:
            return _compute_gradient(plan, x, y)
        if np.abs(np.log(marginal / b)).max() > 0.5:
            g = g - np.log(marginal / b)
            continue
        hessian = np.diag(marginal + b * error / 20) - plan.T @ plan * len(x)
        step = linalg.solve(hessian, b - marginal, assume_a="pos")
        g = g + step * min(1, 5 / np.abs(step).max())
    raise RuntimeError(f"The float64 solver did not converge: marginal error {error:.0e}.")


def solve_with_pot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Runs 175 iterations of POT's Sinkhorn solver, in float64."""
    import ot

    costs = ot.dist(x.astype(np.float64), y.astype(np.float64))
    costs -= costs.min(axis=1, keepdims=True)  # Prevents kernel underflow for distant clouds.
    costs -= costs.min(axis=0)
    plan = ot.sinkhorn(
        ot.unif(len(x)), ot.unif(len(y)), costs, _EPSILON, "sinkhorn", 175, warn=False
    )
    return _compute_gradient(plan, x, y)


@functools.cache
def _compile_ott_solver() -> Callable[..., Any]:
    import jax
    from ott.geometry import pointcloud
    from ott.solvers import linear
    from ott.solvers.linear import acceleration

    def compute_cost(x: Any, y: Any) -> Any:
        geometry = pointcloud.PointCloud(x, y, epsilon=_EPSILON)
        return linear.solve(
            geometry, threshold=1e-2, momentum=acceleration.Momentum(value=1.7)
        ).reg_ot_cost

    return jax.jit(jax.value_and_grad(compute_cost))


def solve_with_ott(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Runs OTT-JAX's compiled Sinkhorn solver, with momentum 1.7 and threshold 1e-2."""
    return np.asarray(_compile_ott_solver()(x, y)[1])


def solve_with_geomloss(x: np.ndarray, y: np.ndarray, scaling: float) -> np.ndarray:
    """Runs GeomLoss's multiscale solver, with `scaling` as the annealing ratio of its blur.

    Its cost is half the squared distance, so epsilon is halved and the gradient doubled.
    """
    with contextlib.redirect_stdout(io.StringIO()):  # KeOps reports its compiler's progress.
        import torch
        from geomloss import SamplesLoss

        device = "cuda" if torch.cuda.is_available() else "cpu"
        source = torch.tensor(x, device=device, requires_grad=True)
        loss = SamplesLoss(
            blur=(_EPSILON / 2) ** 0.5, scaling=scaling, debias=False, backend="multiscale"
        )
        value = loss(source, torch.tensor(y, device=device))
        return 2 * torch.autograd.grad(value, source)[0].cpu().numpy()
