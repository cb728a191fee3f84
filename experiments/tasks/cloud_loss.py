"""The loss between a predicted and a target cloud that `config.loss` describes."""

from collections.abc import Callable

import tensorflow as tf
from ml_collections import ConfigDict

from experiments.cli import settings
from ops import chamfer, sinkhorn
from ops.sinkhorn.costs import COSTS

CloudLoss = Callable[[tf.Tensor, tf.Tensor], dict[str, tf.Tensor]]


def build_cloud_loss(config: ConfigDict) -> CloudLoss:
    """Builds the Sinkhorn or Chamfer loss.

    Args:
        config: a reconstruction or occupancy config.

    Returns:
        A function from predicted points `[B, N, D]` and target points `[B, M, D]` to `loss [B]`,
        and for Sinkhorn also the solver's diagnostics `[B]`.

    Raises:
        InputError: if `config.loss.name` or `config.loss.cost` is unknown.
    """
    settings.select_option(COSTS, config, "loss.cost")
    options = {
        name: config.loss[name]
        for name in ("epsilon", "iterations", "cost", "accelerate", "debias")
    }

    def compute_sinkhorn_loss(predicted: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
        result = sinkhorn.solve(predicted, target, reach=config.loss.reach or None, **options)
        return {
            "loss": result.distance,
            "sinkhorn_cost": result.cost,
            "sinkhorn_marginal_error": result.error,
            "sinkhorn_iterations": result.iterations,
        }

    def compute_chamfer_loss(predicted: tf.Tensor, target: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"loss": chamfer.distance(predicted, target, config.loss.convention)}

    losses: dict[str, CloudLoss] = {
        "sinkhorn": compute_sinkhorn_loss,
        "chamfer": compute_chamfer_loss,
    }
    return settings.select_option(losses, config, "loss.name")
